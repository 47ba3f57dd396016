package org.pumice;

import java.nio.Buffer;
import java.nio.BufferOverflowException;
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
 * the bits of float16. The buffer of a complex tensor holds two numbers for each element.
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
    if (data.capacity() != numel() * (dtype.bytes / dtype.stored().bytes)) {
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
    return new Tensor(view(bytes, dtype.stored()), bytes.order(), shape, dtype);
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

  public static Tensor ones(long[] shape, DType dtype) {
    ByteBuffer one = allocate(1, dtype);
    DType part = dtype.stored();
    if (dtype.bytes == 1)
      one.put((byte) 1);
    else if (dtype.bytes == 2)
      one.putShort((short) (dtype == DType.HALF ? 0x3c00 : dtype == DType.BFLOAT16 ? 0x3f80 : 1));
    else if (part.bytes == 4)
      one.putInt(part == DType.FLOAT ? Float.floatToIntBits(1) : 1);
    else
      one.putLong(part == DType.DOUBLE ? Double.doubleToLongBits(1) : 1);
    ByteBuffer bytes = allocate(numel(shape), dtype);
    while (bytes.hasRemaining()) bytes.put(whole(one));
    return fromBlob(bytes, shape, dtype);
  }

  /** Reads what {@link #toByteArray} writes, here or in ExecuTorch. Other bytes are an illegal argument. */
  public static Tensor fromByteArray(byte[] bytes) { return Serial.readTensor(bytes); }

  public byte[] toByteArray() { return Serial.write(this); }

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

  // These copy, and throw IllegalStateException for another dtype. UINT16 and UINT32 come as the bits of shorts and
  // ints.
  public byte[] getDataAsByteArray() { return bytes(DType.INT8); }
  public byte[] getDataAsUnsignedByteArray() { return bytes(DType.UINT8); }

  public boolean[] getDataAsBooleanArray() {
    byte[] bytes = bytes(DType.BOOL);
    boolean[] result = new boolean[bytes.length];
    for (int i = 0; i < bytes.length; ++i) result[i] = bytes[i] != 0;
    return result;
  }

  public int[] getDataAsIntArray() {
    int[] result = new int[data.capacity()];
    copyDataInto(IntBuffer.wrap(result));
    return result;
  }

  public long[] getDataAsLongArray() {
    long[] result = new long[data.capacity()];
    copyDataInto(LongBuffer.wrap(result));
    return result;
  }

  /** Also widens float16 and bfloat16. */
  public float[] getDataAsFloatArray() {
    float[] result = new float[data.capacity()];
    copyDataInto(FloatBuffer.wrap(result));
    return result;
  }

  public double[] getDataAsDoubleArray() {
    double[] result = new double[data.capacity()];
    copyDataInto(DoubleBuffer.wrap(result));
    return result;
  }

  /** The bits of any dtype of 16. */
  public short[] getDataAsShortArray() {
    short[] result = new short[data.capacity()];
    copyDataInto(ShortBuffer.wrap(result));
    return result;
  }

  // These put the elements at the buffer's position, and advance it. They take the same dtypes as the getters.
  public void copyDataInto(ByteBuffer target) { target.put(elements(DType.INT8)); }
  public void copyDataIntoUnsigned(ByteBuffer target) { target.put(elements(DType.UINT8)); }

  public void copyDataInto(ShortBuffer target) {
    require(DType.HALF, DType.BFLOAT16, DType.INT16);
    target.put(whole(((ShortBuffer) data).duplicate()));
  }

  public void copyDataInto(IntBuffer target) {
    require(DType.INT32);
    target.put(whole(((IntBuffer) data).duplicate()));
  }

  public void copyDataInto(LongBuffer target) {
    require(DType.INT64);
    target.put(whole(((LongBuffer) data).duplicate()));
  }

  public void copyDataInto(DoubleBuffer target) {
    require(DType.DOUBLE);
    target.put(whole(((DoubleBuffer) data).duplicate()));
  }

  public void copyDataInto(FloatBuffer target) {
    require(DType.FLOAT, DType.HALF, DType.BFLOAT16);
    if (dtype.stored() == DType.FLOAT) {
      target.put(whole(((FloatBuffer) data).duplicate()));
      return;
    }
    if (target.remaining() < data.capacity())
      throw new BufferOverflowException();
    for (ShortBuffer halves = whole(((ShortBuffer) data).duplicate()); halves.hasRemaining();) {
      short half = halves.get();
      target.put(dtype == DType.HALF ? halfToFloat(half) : Float.intBitsToFloat(half << 16));
    }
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

  /** Copies all elements to the position of {@code target}, in its byte order, and leaves that position alone. */
  void writeElements(ByteBuffer target) {
    if (dtype.bytes == 1)
      target.duplicate().put(elements(dtype));
    else if (dtype.bytes == 2)
      copyDataInto(target.asShortBuffer());
    else if (dtype.stored() == DType.INT32)
      copyDataInto(target.asIntBuffer());
    else if (dtype.stored() == DType.INT64)
      copyDataInto(target.asLongBuffer());
    else if (dtype.stored() == DType.FLOAT)
      copyDataInto(target.asFloatBuffer());
    else
      copyDataInto(target.asDoubleBuffer());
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
    if (!Arrays.asList(wanted).contains(dtype.stored()))
      throw new IllegalStateException(this + " holds no " + wanted[0]);
  }

  private ByteBuffer elements(DType wanted) {
    require(wanted);
    return whole(((ByteBuffer) data).duplicate());
  }

  private byte[] bytes(DType wanted) {
    byte[] result = new byte[data.capacity()];
    elements(wanted).get(result);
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
