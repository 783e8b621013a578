package cachewarden.spring;

import java.time.Duration;
import org.springframework.transaction.TransactionExecution;
import org.springframework.transaction.TransactionExecutionListener;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** Notes when each transaction began, among its synchronizations, which Spring suspends and ends with it. */
final class TransactionAge implements TransactionExecutionListener {
    private record Began(long at) implements TransactionSynchronization { }

    @Override
    public void afterBegin(TransactionExecution transaction, Throwable failure) {
        if (failure == null && transaction.isNewTransaction()
                && TransactionSynchronizationManager.isSynchronizationActive()) {
            TransactionSynchronizationManager.registerSynchronization(new Began(System.nanoTime()));
        }
    }

    static boolean exceeds(Duration age) {
        return TransactionSynchronizationManager.isSynchronizationActive()
                && TransactionSynchronizationManager.getSynchronizations().stream()
                        .anyMatch(one -> one instanceof Began began && System.nanoTime() - began.at > age.toNanos());
    }
}
