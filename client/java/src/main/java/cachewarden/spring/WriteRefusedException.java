package cachewarden.spring;

import java.util.Collections;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.stream.Collectors;

/** Some of the messages that were waited for are dead letters. The others have landed. */
public final class WriteRefusedException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private final TreeMap<Integer, String> reasons;

    WriteRefusedException(SortedMap<Integer, String> reasons) {
        super(reasons.entrySet().stream().map(each -> "message " + (each.getKey() + 1) + ": " + each.getValue())
                .collect(Collectors.joining("; ")));
        this.reasons = new TreeMap<>(reasons);
    }

    /** By each refused message's index. */
    public SortedMap<Integer, String> reasons() {
        return Collections.unmodifiableSortedMap(reasons);
    }
}
