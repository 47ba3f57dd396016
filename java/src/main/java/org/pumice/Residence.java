package org.pumice;

/** Where a {@link DeviceTensor} lives, in the order of the C interface's codes. */
public enum Residence {
  /** The host reads and writes it in place. A discrete GPU moves it over the bus in each run. */
  MAPPED,
  /** The device's fastest memory, for what passes between models. */
  DEVICE
}
