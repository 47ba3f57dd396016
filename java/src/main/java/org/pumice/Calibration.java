package org.pumice;

import java.util.Collections;

/**
 * Checks and times the kernels on a device, with no model. Modules that are loaded afterwards with the same {@link
 * Options#cacheDir} choose their kernels by the results. It blocks, so call it off the main thread.
 */
public final class Calibration {
  private final boolean passed;
  private final String report;

  private Calibration(boolean passed, String report) {
    this.passed = passed;
    this.report = report;
  }

  /** Takes less than a minute. */
  public static Calibration run(Options options) {
    return run(options, Native.encode(Collections.<String>emptyList()));
  }

  /** Starts no step that it expects to end later than {@code seconds}. */
  public static Calibration run(Options options, int seconds) {
    return run(options, Native.encode(Collections.singletonList("seconds=" + seconds)));
  }

  private static Calibration run(Options options, byte[] words) {
    long device = Native.openDevice(Native.encode(options.forDevice));
    try {
      int[] passed = new int[1];
      String report = Native.decode(Native.calibrate(device, words, passed));
      return new Calibration(passed[0] != 0, report);
    } finally {
      Native.freeDevice(device);
    }
  }

  /** Whether every variant that was tried matches the reference. The others are avoided from now on. */
  public boolean passed() { return passed; }

  /** The device, the driver, the times and the faults, for a bug tracker. */
  public String report() { return report; }
}
