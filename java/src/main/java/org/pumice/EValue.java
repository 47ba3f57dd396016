package org.pumice;

/**
 * An input or output: a tensor, a Python number, a string or None. Asking for another kind than it holds throws
 * {@link IllegalStateException}.
 */
public final class EValue {
  private final Object value;

  private EValue(Object value) { this.value = value; }

  public static EValue optionalNone() { return new EValue(null); }
  public static EValue from(Tensor tensor) { return new EValue(required(tensor)); }
  public static EValue from(boolean value) { return new EValue(value); }
  public static EValue from(long value) { return new EValue(value); }
  public static EValue from(double value) { return new EValue(value); }
  public static EValue from(String value) { return new EValue(required(value)); }

  public boolean isNone() { return value == null; }
  public boolean isTensor() { return value instanceof Tensor; }
  public boolean isBool() { return value instanceof Boolean; }
  public boolean isInt() { return value instanceof Long; }
  public boolean isDouble() { return value instanceof Double; }
  public boolean isString() { return value instanceof String; }

  public Tensor toTensor() { return as(Tensor.class); }
  public boolean toBool() { return as(Boolean.class); }
  public long toInt() { return as(Long.class); }
  public double toDouble() { return as(Double.class); }
  public String toStr() { return as(String.class); }

  /** Reads what {@link #toByteArray} writes, here or in ExecuTorch. Other bytes are an illegal argument. */
  public static EValue fromByteArray(byte[] bytes) { return Serial.readValue(bytes); }

  public byte[] toByteArray() { return Serial.write(this); }

  @Override
  public String toString() {
    return isNone() ? "None" : value.toString();
  }

  /** The engine takes and gives a number as a 0-d tensor. */
  Tensor asTensor() {
    long[] shape = {};
    if (isBool())
      return Tensor.fromBlob(new boolean[] {toBool()}, shape);
    if (isInt())
      return Tensor.fromBlob(new long[] {toInt()}, shape);
    return isDouble() ? Tensor.fromBlob(new double[] {toDouble()}, shape) : toTensor();
  }

  static EValue fromScalar(Tensor scalar) {
    switch (scalar.dtype()) {
      case BOOL:
        return from(scalar.getDataAsBooleanArray()[0]);
      case INT64:
        return from(scalar.getDataAsLongArray()[0]);
      case DOUBLE:
        return from(scalar.getDataAsDoubleArray()[0]);
      default:
        return from(scalar.getDataAsFloatArray()[0]);
    }
  }

  private static Object required(Object value) {
    if (value == null)
      throw new NullPointerException("the value is null; None is EValue.optionalNone()");
    return value;
  }

  private <T> T as(Class<T> type) {
    if (!type.isInstance(value))
      throw new IllegalStateException(this + " is no " + type.getSimpleName());
    return type.cast(value);
  }
}
