package org.pumice;

import java.nio.ByteBuffer;

/**
 * A method's commands, recorded for fixed tensors by {@link Module#bind}. Running it copies and allocates nothing on
 * the host. Runs on one device happen in the order of their starts, so a binding may be started on the outputs of
 * another without waiting for those.
 */
public final class Binding implements AutoCloseable {
  private final DeviceTensor[] outputs;
  /** The model's file, if that is a buffer. A binding may outlive its module. */
  private ByteBuffer contents;
  private long handle;

  Binding(long model, ByteBuffer contents, DeviceTensor[] inputs, Residence residence) {
    this.contents = contents;
    long[] made;
    // No input can be freed meanwhile.
    synchronized (DeviceTensor.FREEING) {
      long[] handles = new long[inputs.length];
      for (int i = 0; i < inputs.length; ++i) handles[i] = inputs[i].handle();
      made = Native.bind(model, handles, residence.ordinal());
    }
    handle = made[made.length - 1];
    outputs = new DeviceTensor[made.length - 1];
    for (int i = 0; i < outputs.length; ++i) outputs[i] = new DeviceTensor(made[i], residence);
  }

  /** They belong to this binding, and are closed with it. */
  public DeviceTensor[] outputs() { return outputs.clone(); }

  /**
   * The shape of an output in the last run that was waited for. Where a size depends on data it may be smaller than the
   * tensor's. The elements then lie at the tensor's front, dense and row-major.
   */
  public synchronized long[] outputShape(int position) {
    return Native.outputShape(handle(), position, outputs[position].shape().length);
  }

  /** Runs, and waits for that. */
  public synchronized void run() {
    start();
    await();
  }

  /** Hands a run to the device and returns. It first waits for this binding's last run, and may throw its error. */
  public synchronized void start() { Native.start(handle()); }

  /** Whether {@link #await} would return, or throw, at once. */
  public synchronized boolean isDone() { return Native.isDone(handle()); }

  /** Waits for the last run, and throws if it failed. */
  public synchronized void await() { Native.await(handle()); }

  /** Waits for a run in flight. Later calls throw. */
  @Override
  public synchronized void close() {
    free();
    for (DeviceTensor output : outputs) output.close();
  }

  // The outputs may still be in use.
  @Override
  @SuppressWarnings({"deprecation", "removal"})
  protected void finalize() {
    free();
  }

  private synchronized void free() {
    if (handle != 0)
      Native.freeBinding(handle);
    handle = 0;
    contents = null;
  }

  private long handle() {
    if (handle == 0)
      throw new IllegalStateException("the binding was closed");
    return handle;
  }
}
