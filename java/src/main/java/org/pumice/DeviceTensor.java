package org.pumice;

import java.lang.ref.PhantomReference;
import java.lang.ref.Reference;
import java.lang.ref.ReferenceQueue;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** A dense, row-major array that a device can reach, from {@link Module#allocate} or {@link Binding#outputs}. */
public final class DeviceTensor implements AutoCloseable {
  /** Held while a tensor is freed, and guards {@link #SHOWN}. */
  static final Object FREEING = new Object();
  /** The handles of closed tensors whose memory a buffer may still show. */
  private static final Map<Reference<?>, Long> SHOWN = new HashMap<>();
  private static final ReferenceQueue<ByteBuffer> UNREACHABLE = new ReferenceQueue<>();

  private final DType dtype;
  private final long[] shape;
  private final Residence residence;
  private long handle;
  private ByteBuffer elements;

  DeviceTensor(long handle, Residence residence) {
    this.handle = handle;
    this.residence = residence;
    dtype = DType.values()[Native.dtypeOf(handle)];
    shape = Native.shapeOf(handle);
    freeUnreachable();
  }

  public DType dtype() { return dtype; }
  public long[] shape() { return shape.clone(); }
  public Residence residence() { return residence; }

  /**
   * A mapped tensor's own elements, not a copy. Leave them alone from the start of a run that uses them to its wait.
   * They stay valid after {@link #close}, until the garbage collector has found them unused.
   */
  public synchronized Tensor host() {
    if (residence != Residence.MAPPED)
      throw new IllegalStateException("the tensor is not mapped; upload or download its elements");
    if (elements == null)
      elements = Native.elementsOf(handle());
    return elements != null ? Tensor.fromBlob(elements, shape, dtype) : Tensor.zeros(shape, dtype);
  }

  /** This and {@link #download} copy, after all runs that have been started on the device, and wait for that. */
  public synchronized void upload(Tensor source) {
    Native.upload(handle(), source.dtype().ordinal(), source.shape(), source.getData());
  }

  public synchronized Tensor download() {
    List<EValue> result = new ArrayList<>();
    Native.download(handle(), result);
    return result.get(0).toTensor();
  }

  /** Lets go of the memory. Bindings that use it keep it for themselves. */
  @Override
  public synchronized void close() {
    synchronized (FREEING) {
      if (elements != null)
        SHOWN.put(new PhantomReference<>(elements, UNREACHABLE), handle);
      else if (handle != 0)
        Native.freeTensor(handle);
      handle = 0;
      elements = null;
    }
    freeUnreachable();
  }

  @Override
  @SuppressWarnings({"deprecation", "removal"})
  protected void finalize() {
    close();
  }

  /** Valid while the caller holds this object's lock or {@link #FREEING}. */
  long handle() {
    if (handle == 0)
      throw new IllegalStateException("the tensor was closed");
    return handle;
  }

  static void freeUnreachable() {
    synchronized (FREEING) {
      for (Reference<?> gone = UNREACHABLE.poll(); gone != null; gone = UNREACHABLE.poll())
        Native.freeTensor(SHOWN.remove(gone));
    }
  }
}
