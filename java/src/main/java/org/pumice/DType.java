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
  DOUBLE(8);

  final int bytes;

  DType(int bytes) { this.bytes = bytes; }
}
