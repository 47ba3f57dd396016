package org.pumice;

/** Element types, in the order of the C interface's codes. */
public enum DType {
  BOOL(1),
  UINT8(1),
  INT8(1),
  INT16(2),
  INT32(4),
  INT64(8),
  HALF(2),
  BFLOAT16(2),
  FLOAT(4),
  DOUBLE(8),
  UINT16(2),
  UINT32(4),
  /** The real part and then the imaginary part, as floats. */
  COMPLEX_FLOAT(8),
  COMPLEX_DOUBLE(16);

  final int bytes;

  DType(int bytes) { this.bytes = bytes; }

  /** The type of the Java buffer that holds such elements. */
  DType stored() {
    if (this == COMPLEX_FLOAT || this == COMPLEX_DOUBLE)
      return this == COMPLEX_FLOAT ? FLOAT : DOUBLE;
    return this == UINT16 ? INT16 : this == UINT32 ? INT32 : this;
  }
}
