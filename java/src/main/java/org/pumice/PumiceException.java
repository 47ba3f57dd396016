package org.pumice;

/** A failure of the engine. A module stays usable after any but {@link Kind#DEVICE_LOST}. */
public class PumiceException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** In the order of the C interface's codes. */
  public enum Kind {
    /** A bad option, or an input that the model does not accept. */
    INVALID_ARGUMENT,
    /** A file that is missing, unreadable or damaged. */
    INVALID_FILE,
    /** A valid model that uses something Pumice cannot lower. */
    UNSUPPORTED,
    /** No usable device, or the model exceeds the device's limits. */
    DEVICE,
    OUT_OF_MEMORY,
    DEVICE_LOST,
    TIMEOUT,
    CANCELLED,
    /** A fault in Pumice itself. */
    INTERNAL
  }

  private final Kind kind;

  PumiceException(Kind kind, String message) {
    super(message);
    this.kind = kind;
  }

  public Kind getKind() { return kind; }
}
