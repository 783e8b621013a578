package cachewarden.spring;

/** Some of the messages that were waited for have been seen neither to land nor to be refused. They may still land. */
public final class OutcomeUnknownException extends RuntimeException {
    private static final long serialVersionUID = 1;

    OutcomeUnknownException(String message, Throwable cause) {
        super(message + ": " + (cause == null ? "they may still land" : cause.getMessage()), cause);
    }
}
