package org.pumice;

import java.nio.BufferUnderflowException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/**
 * ExecuTorch's byte form of values, which is big-endian. A value is its kind in one byte and then its contents. A
 * tensor is its dtype and its rank in one byte each, its sizes as ints, and its elements.
 */
final class Serial {
  private static final byte NONE = 0, TENSOR = 1, STRING = 2, DOUBLE = 3, INT = 4, BOOL = 5;
  /** By PyTorch's codes. */
  private static final DType[] DTYPES = {DType.UINT8, DType.INT8, DType.INT16, DType.INT32, DType.INT64, DType.HALF,
      DType.FLOAT, DType.DOUBLE, null, DType.COMPLEX_FLOAT, DType.COMPLEX_DOUBLE, DType.BOOL, null, null, null,
      DType.BFLOAT16, null, null, null, null, null, null, null, null, null, null, null, DType.UINT16, DType.UINT32};

  private Serial() {}

  static byte[] write(Tensor tensor) {
    long[] shape = tensor.shape();
    long size = 2 + 4L * shape.length + tensor.numel() * tensor.dtype().bytes;
    boolean fits = shape.length <= Byte.MAX_VALUE && size < Integer.MAX_VALUE;
    for (long n : shape) fits &= n == (int) n;
    if (!fits)
      throw new IllegalArgumentException(tensor + " is too large for a byte array");
    ByteBuffer bytes = ByteBuffer.allocate((int) size);
    bytes.put((byte) Arrays.asList(DTYPES).indexOf(tensor.dtype())).put((byte) shape.length);
    for (long length : shape) bytes.putInt((int) length);
    tensor.writeElements(bytes);
    return bytes.array();
  }

  static byte[] write(EValue value) {
    if (value.isTensor()) {
      byte[] tensor = write(value.toTensor());
      return start(TENSOR, tensor.length).put(tensor).array();
    }
    if (value.isString()) {
      byte[] text = value.toStr().getBytes(StandardCharsets.UTF_8);
      return start(STRING, 4 + text.length).putInt(text.length).put(text).array();
    }
    if (value.isDouble())
      return start(DOUBLE, 8).putDouble(value.toDouble()).array();
    if (value.isInt())
      return start(INT, 8).putLong(value.toInt()).array();
    return value.isBool() ? new byte[] {BOOL, (byte) (value.toBool() ? 1 : 0)} : new byte[] {NONE};
  }

  static Tensor readTensor(byte[] array) {
    ByteBuffer bytes = ByteBuffer.wrap(array);
    require(array.length >= 2 && array[1] >= 0 && array.length >= 2 + 4 * array[1], "they end within a tensor's shape");
    int code = bytes.get();
    require(code >= 0 && code < DTYPES.length && DTYPES[code] != null, "there is no dtype " + code);
    DType dtype = DTYPES[code];
    long[] shape = new long[bytes.get()];
    for (int i = 0; i < shape.length; ++i) shape[i] = bytes.getInt();
    require(Tensor.numel(shape) <= bytes.remaining() / dtype.bytes, "they end within a tensor's elements");
    ByteBuffer elements = Tensor.allocateByteBuffer((int) Tensor.numel(shape) * dtype.bytes);
    // Each element's bytes are reversed on a little-endian machine.
    int flip = ByteOrder.nativeOrder() == ByteOrder.LITTLE_ENDIAN ? dtype.stored().bytes - 1 : 0;
    for (int i = 0; i < elements.capacity(); ++i) elements.put(i ^ flip, bytes.get());
    return Tensor.fromBlob(elements, shape, dtype);
  }

  static EValue readValue(byte[] array) {
    ByteBuffer bytes = ByteBuffer.wrap(array);
    try {
      switch (bytes.get()) {
        case NONE:
          return EValue.optionalNone();
        case TENSOR:
          return EValue.from(readTensor(Arrays.copyOfRange(array, 1, array.length)));
        case STRING:
          int length = bytes.getInt();
          require(length >= 0 && length <= bytes.remaining(), "they end within a string");
          return EValue.from(new String(array, bytes.position(), length, StandardCharsets.UTF_8));
        case DOUBLE:
          return EValue.from(bytes.getDouble());
        case INT:
          return EValue.from(bytes.getLong());
        case BOOL:
          return EValue.from(bytes.get() != 0);
        default:
          throw refusal("there is no kind of value " + array[0]);
      }
    } catch (BufferUnderflowException error) {
      throw refusal("they end too early");
    }
  }

  private static ByteBuffer start(byte kind, int size) { return ByteBuffer.allocate(1 + size).put(kind); }

  private static void require(boolean holds, String otherwise) {
    if (!holds)
      throw refusal(otherwise);
  }

  private static IllegalArgumentException refusal(String cause) {
    return new IllegalArgumentException("cannot read the bytes: " + cause);
  }
}
