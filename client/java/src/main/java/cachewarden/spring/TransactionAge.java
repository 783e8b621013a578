package cachewarden.spring;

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

    /** How far back what this thread reads can date: its transaction's start, or else now, by System.nanoTime. */
    static long snapshotTime() {
        if (TransactionSynchronizationManager.isSynchronizationActive()) {
            for (TransactionSynchronization one : TransactionSynchronizationManager.getSynchronizations()) {
                if (one instanceof Began began) {
                    return began.at;
                }
            }
        }
        return System.nanoTime();
    }
}
