package org.pumice;

import java.nio.Buffer;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.nio.ShortBuffer;
import java.util.Arrays;

/**
 * A dense, row-major array, shaped like ExecuTorch's class of this name.
 *
 * <p>An array is copied. A buffer is not, so each run sees what it holds then. It must be direct and in native byte
 * order, as those of the {@code allocate} functions are, and its capacity must be the number of elements. Shorts hold
 * the bits of float16.
 */
public final class Tensor {
  private final Buffer data;
  private final long[] shape;
  private final DType dtype;

  private Tensor(Buffer data, ByteOrder order, long[] shape, DType dtype) {
    this.data = data;
    this.shape = shape.clone();
    this.dtype = dtype;
    if (!data.isDirect() || order != ByteOrder.nativeOrder()) {
      throw new IllegalArgumentException("a tensor's buffer must be direct and in native byte order");
    }
    if (data.capacity() != numel()) {
      throw new IllegalArgumentException(this + " needs " + numel() + " elements, but got " + data.capacity());
    }
  }

  public static ByteBuffer allocateByteBuffer(int count) { return allocate(count, DType.INT8); }
  public static IntBuffer allocateIntBuffer(int count) { return allocate(count, DType.INT32).asIntBuffer(); }
  public static LongBuffer allocateLongBuffer(int count) { return allocate(count, DType.INT64).asLongBuffer(); }
  public static FloatBuffer allocateFloatBuffer(int count) { return allocate(count, DType.FLOAT).asFloatBuffer(); }
  public static DoubleBuffer allocateDoubleBuffer(int count) { return allocate(count, DType.DOUBLE).asDoubleBuffer(); }
  public static ShortBuffer allocateHalfBuffer(int count) { return allocate(count, DType.HALF).asShortBuffer(); }

  public static Tensor fromBlob(ByteBuffer data, long[] shape) { return fromBlob(data, shape, DType.INT8); }
  public static Tensor fromBlobUnsigned(ByteBuffer data, long[] shape) { return fromBlob(data, shape, DType.UINT8); }
  public static Tensor fromBlob(IntBuffer data, long[] shape) {
    return new Tensor(data, data.order(), shape, DType.INT32);
  }
  public static Tensor fromBlob(LongBuffer data, long[] shape) {
    return new Tensor(data, data.order(), shape, DType.INT64);
  }
  public static Tensor fromBlob(FloatBuffer data, long[] shape) {
    return new Tensor(data, data.order(), shape, DType.FLOAT);
  }
  public static Tensor fromBlob(DoubleBuffer data, long[] shape) {
    return new Tensor(data, data.order(), shape, DType.DOUBLE);
  }
  public static Tensor fromBlob(ShortBuffer data, long[] shape) {
    return new Tensor(data, data.order(), shape, DType.HALF);
  }

  /** Takes the bytes of any dtype, in native order. */
  public static Tensor fromBlob(ByteBuffer data, long[] shape, DType dtype) {
    if (data.capacity() % dtype.bytes != 0) {
      throw new IllegalArgumentException(data.capacity() + " bytes are no whole number of " + dtype + " elements");
    }
    ByteBuffer bytes = whole(data.duplicate()).order(ByteOrder.nativeOrder());
    return new Tensor(view(bytes, dtype), bytes.order(), shape, dtype);
  }

  public static Tensor fromBlob(byte[] data, long[] shape) {
    return fromBlob(allocateByteBuffer(data.length).put(data), shape);
  }
  public static Tensor fromBlobUnsigned(byte[] data, long[] shape) {
    return fromBlobUnsigned(allocateByteBuffer(data.length).put(data), shape);
  }
  public static Tensor fromBlob(int[] data, long[] shape) {
    return fromBlob(allocateIntBuffer(data.length).put(data), shape);
  }
  public static Tensor fromBlob(long[] data, long[] shape) {
    return fromBlob(allocateLongBuffer(data.length).put(data), shape);
  }
  public static Tensor fromBlob(float[] data, long[] shape) {
    return fromBlob(allocateFloatBuffer(data.length).put(data), shape);
  }
  public static Tensor fromBlob(double[] data, long[] shape) {
    return fromBlob(allocateDoubleBuffer(data.length).put(data), shape);
  }
  public static Tensor fromBlob(short[] data, long[] shape) {
    return fromBlob(allocateHalfBuffer(data.length).put(data), shape);
  }

  public static Tensor fromBlob(boolean[] data, long[] shape) {
    ByteBuffer bytes = allocateByteBuffer(data.length);
    for (boolean element : data) bytes.put((byte) (element ? 1 : 0));
    return fromBlob(bytes, shape, DType.BOOL);
  }

  public static Tensor zeros(long[] shape, DType dtype) {
    return fromBlob(allocate(numel(shape), dtype), shape, dtype);
  }

  public static long numel(long[] shape) {
    long count = 1;
    for (long size : shape) {
      if (size < 0 || (size > 0 && count > Long.MAX_VALUE / size)) {
        throw new IllegalArgumentException(Arrays.toString(shape) + " is no shape");
      }
      count *= size;
    }
    return count;
  }

  public long numel() { return numel(shape); }
  public long[] shape() { return shape.clone(); }
  public DType dtype() { return dtype; }
  /** The elements themselves, as a buffer of their own type; of shorts for any of 16 bits. */
  public Buffer getData() { return data; }

  // These copy, and throw IllegalStateException for another dtype.
  public byte[] getDataAsByteArray() { return bytes(DType.INT8); }
  public byte[] getDataAsUnsignedByteArray() { return bytes(DType.UINT8); }

  public boolean[] getDataAsBooleanArray() {
    byte[] bytes = bytes(DType.BOOL);
    boolean[] result = new boolean[bytes.length];
    for (int i = 0; i < bytes.length; ++i) result[i] = bytes[i] != 0;
    return result;
  }

  public int[] getDataAsIntArray() {
    require(DType.INT32);
    int[] result = new int[data.capacity()];
    whole(((IntBuffer) data).duplicate()).get(result);
    return result;
  }

  public long[] getDataAsLongArray() {
    require(DType.INT64);
    long[] result = new long[data.capacity()];
    whole(((LongBuffer) data).duplicate()).get(result);
    return result;
  }

  /** Also widens float16 and bfloat16. */
  public float[] getDataAsFloatArray() {
    if (dtype == DType.HALF || dtype == DType.BFLOAT16)
      return widened();
    require(DType.FLOAT);
    float[] result = new float[data.capacity()];
    whole(((FloatBuffer) data).duplicate()).get(result);
    return result;
  }

  public double[] getDataAsDoubleArray() {
    require(DType.DOUBLE);
    double[] result = new double[data.capacity()];
    whole(((DoubleBuffer) data).duplicate()).get(result);
    return result;
  }

  /** The bits of any dtype of 16. */
  public short[] getDataAsShortArray() {
    require(DType.HALF, DType.BFLOAT16, DType.INT16);
    short[] result = new short[data.capacity()];
    whole(((ShortBuffer) data).duplicate()).get(result);
    return result;
  }

  @Override
  public String toString() {
    return "Tensor(" + Arrays.toString(shape) + ", " + dtype + ")";
  }

  /** Null stands for no elements. */
  static Tensor copyOf(ByteBuffer elements, long[] shape, DType dtype) {
    ByteBuffer bytes = allocate(numel(shape), dtype);
    return fromBlob(elements != null ? bytes.put(elements) : bytes, shape, dtype);
  }

  private static ByteBuffer allocate(long count, DType dtype) {
    if (count < 0 || count > Integer.MAX_VALUE / dtype.bytes) {
      throw new IllegalArgumentException("a Java buffer cannot hold " + count + " elements of " + dtype);
    }
    return ByteBuffer.allocateDirect((int) count * dtype.bytes).order(ByteOrder.nativeOrder());
  }

  private static Buffer view(ByteBuffer bytes, DType dtype) {
    if (dtype.bytes == 1)
      return bytes;
    if (dtype.bytes == 2)
      return bytes.asShortBuffer();
    if (dtype.bytes == 4)
      return dtype == DType.FLOAT ? bytes.asFloatBuffer() : bytes.asIntBuffer();
    return dtype == DType.DOUBLE ? bytes.asDoubleBuffer() : bytes.asLongBuffer();
  }

  private static <T extends Buffer> T whole(T buffer) {
    buffer.clear();
    return buffer;
  }

  private void require(DType... wanted) {
    if (!Arrays.asList(wanted).contains(dtype))
      throw new IllegalStateException(this + " holds no " + wanted[0]);
  }

  private byte[] bytes(DType wanted) {
    require(wanted);
    byte[] result = new byte[data.capacity()];
    whole(((ByteBuffer) data).duplicate()).get(result);
    return result;
  }

  private float[] widened() {
    short[] halves = getDataAsShortArray();
    float[] result = new float[halves.length];
    for (int i = 0; i < halves.length; ++i) {
      result[i] = dtype == DType.HALF ? halfToFloat(halves[i]) : Float.intBitsToFloat(halves[i] << 16);
    }
    return result;
  }

  private static float halfToFloat(short half) {
    int bits = (half & 0x7fff) << 13;
    // The product moves the exponent to float's bias, subnormals included.
    float magnitude =
        bits >= 0x7c00 << 13 ? Float.intBitsToFloat(bits | 0x7f800000) : Float.intBitsToFloat(bits) * 0x1p112f;
    return half < 0 ? -magnitude : magnitude;
  }
}
