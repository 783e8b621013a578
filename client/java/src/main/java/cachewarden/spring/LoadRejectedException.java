package cachewarden.spring;

import org.springframework.dao.TransientDataAccessResourceException;

/** A loader was not run, because the cap on loads was reached or its breaker is open. */
public class LoadRejectedException extends TransientDataAccessResourceException {
    private static final long serialVersionUID = 1;

    LoadRejectedException(String message) {
        super(message);
    }
}
