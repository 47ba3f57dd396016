package org.pumice;

import java.util.ArrayList;
import java.util.List;

/**
 * Generates with a packed language model. It is shaped like ExecuTorch's class of this name, but takes and gives
 * tokens: {@link #getTokenizerJson} is for the app's own tokenizer library. Calls from several threads take turns,
 * apart from {@link #stop}.
 */
public final class LlmModule implements AutoCloseable {
  /** Why an answer ended. */
  public enum FinishReason {
    /** The model ended it. */
    STOP_TOKEN,
    /** It has as many tokens as were asked for. */
    LENGTH,
    /** The prompt and the answer fill the context. */
    CONTEXT_FULL,
    /** By {@link LlmModule#stop}. */
    STOPPED
  }

  private final Module module;
  private final float temperature;
  /** Guards the handle against {@link #stop}, which does not wait for its turn. */
  private final Object handleLock = new Object();
  private long generator;
  private boolean isAnswering;

  public LlmModule(String modulePath) { this(modulePath, 0); }

  public LlmModule(String modulePath, float temperature) { this(Module.load(modulePath), temperature); }

  /** Takes over a module that was loaded with options or from an asset, and destroys it with itself. */
  public LlmModule(Module module, float temperature) {
    this.module = module;
    this.temperature = temperature;
    try {
      generator = module.createGenerator();
    } catch (RuntimeException error) {
      module.destroy();
      throw error;
    }
  }

  /**
   * Builds the kernels for prompts of every length now, so that no answer waits for the driver's compiler. It returns
   * 0, which is ExecuTorch's code for success, or throws.
   */
  public int load() {
    module.prepare();
    return 0;
  }

  /** The model's {@code tokenizer.json}, in the format of Hugging Face's tokenizers. */
  public String getTokenizerJson() { return Native.decode(module.getAttachment("tokenizer.json")); }

  /** In Jinja; null if the model has none. */
  public String getChatTemplate() {
    String name = "chat_template.jinja";
    return module.getAttachmentNames().contains(name) ? Native.decode(module.getAttachment(name)) : null;
  }

  /** The most tokens that a prompt and its answer may have together. */
  public synchronized long getContextLength() { return Native.contextLength(handle()); }

  public FinishReason generate(long[] prompt, LlmCallback callback) {
    return generate(prompt, LlmGenerationConfig.create().build(), callback);
  }

  /** {@code seqLen} counts the prompt and the answer together. */
  public FinishReason generate(long[] prompt, int seqLen, LlmCallback callback) {
    return generate(
        prompt, LlmGenerationConfig.create().maxNewTokens(Math.max(seqLen - prompt.length, 0)).build(), callback);
  }

  /** The prompt is the whole conversation. The part of it that is already in the cache is not computed again. */
  public synchronized FinishReason generate(long[] prompt, LlmGenerationConfig config, LlmCallback callback) {
    if (prompt == null || callback == null)
      throw new NullPointerException("the prompt or the callback is null");
    requireIdle();
    List<String> words = new ArrayList<>();
    words.add("temperature=" + temperature);
    words.addAll(config.words);
    isAnswering = true;
    try {
      return FinishReason.values()[Native.generate(handle(), prompt, Native.encode(words), callback) - 1];
    } finally {
      isAnswering = false;
    }
  }

  /** Ends the answer under way, from any thread. */
  public void stop() {
    synchronized (handleLock) { Native.stopGenerator(generator); }
  }

  /** Empties the cache. */
  public synchronized void resetContext() { Native.resetGenerator(handle()); }

  /** ExecuTorch's name for {@link #close}. */
  public void resetNative() { close(); }

  /** Stops an answer on another thread, and frees the device's memory. Later calls throw. */
  @Override
  public void close() {
    stop();
    synchronized (this) {
      requireIdle();
      synchronized (handleLock) {
        Native.freeGenerator(generator);
        generator = 0;
      }
      module.destroy();
    }
  }

  @Override
  @SuppressWarnings({"deprecation", "removal"})
  protected void finalize() {
    Native.freeGenerator(generator);
  }

  private void requireIdle() {
    if (isAnswering)
      throw new IllegalStateException("a callback can neither start another answer nor close the module");
  }

  private long handle() {
    if (generator == 0)
      throw new IllegalStateException("the module was closed");
    return generator;
  }
}
