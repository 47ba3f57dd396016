package org.pumice;

/** Receives an answer, on the thread that called {@link LlmModule#generate}. */
public interface LlmCallback {
  /** Called with each new token but a stop token. It may call {@link LlmModule#stop}. */
  void onResult(long token);
}
