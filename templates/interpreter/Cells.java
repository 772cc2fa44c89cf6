// Runs cells in JShell, inside this process.
// Usage: java --add-opens ... Cells.java REQUESTS_FD ANSWERS_FD
// A request is a line of words in Base64: whether to reseed, the code, and then NAME=VALUE or NAME for each change.
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.*;
import java.lang.reflect.Field;
import java.security.SecureRandom;
import java.util.*;
import java.util.concurrent.atomic.AtomicLong;
import jdk.jshell.*;
import sun.misc.Signal;

public class Cells {
    static final String IMPORTS = """
        import java.io.*; import java.math.*; import java.net.*; import java.nio.file.*; import java.time.*;
        import java.util.*; import java.util.concurrent.*; import java.util.function.*; import java.util.regex.*;
        import java.util.stream.*;""";

    static class Failure extends Exception {
        final String name, traceback;

        Failure(String name, String message, String traceback) {
            super(message);
            this.name = name;
            this.traceback = traceback;
        }
    }

    final JShell shell = JShell.builder().executionEngine("local").compilerOptions("-proc:none").build();
    final Set<String> classPath = new HashSet<>();
    volatile boolean interrupted;

    public static void main(String[] arguments) throws Exception {
        Signal.handle(new Signal("INT"), signal -> {});
        var requests = new BufferedReader(new FileReader("/dev/fd/" + arguments[0]));
        var answers = new PrintStream(new FileOutputStream("/dev/fd/" + arguments[1]), true, UTF_8);
        var cells = new Cells();
        cells.evaluate(IMPORTS);
        Signal.handle(new Signal("INT"), signal -> cells.interrupt());
        for (String line; (line = requests.readLine()) != null; ) {
            var words = new ArrayList<String>();
            for (String word : line.split(" ", -1)) words.add(new String(Base64.getDecoder().decode(word), UTF_8));
            if (Boolean.parseBoolean(words.get(0))) reseed();
            for (String change : words.subList(2, words.size())) changeVariable(change.split("=", 2));
            String answer = cells.answer(words.get(1));
            System.out.flush();
            System.err.flush();
            answers.println(answer);
        }
        System.exit(0);
    }

    static Object staticField(String owner, String name) throws ReflectiveOperationException {
        Field field = Class.forName(owner).getDeclaredField(name);
        field.setAccessible(true);
        return field.get(null);
    }

    static void reseed() throws ReflectiveOperationException {
        var source = new SecureRandom();
        ((Random) staticField("java.lang.Math$RandomNumberGeneratorHolder", "randomNumberGenerator"))
            .setSeed(source.nextLong());
        ((AtomicLong) staticField("java.util.concurrent.ThreadLocalRandom", "seeder")).set(source.nextLong());
    }

    /** Java has no setenv, so this changes the map behind System.getenv. */
    @SuppressWarnings("unchecked")
    static void changeVariable(String[] change) throws ReflectiveOperationException {
        Field inner = System.getenv().getClass().getDeclaredField("m");
        inner.setAccessible(true);
        var variables = (Map<String, String>) inner.get(System.getenv());
        if (change.length == 2) variables.put(change[0], change[1]);
        else variables.remove(change[0]);
    }

    void interrupt() {
        interrupted = true;
        shell.stop();
    }

    String answer(String code) {
        interrupted = false;
        for (String entry : System.getenv().getOrDefault("CLASSPATH", "").split(":")) {
            if (!entry.isEmpty() && classPath.add(entry)) shell.addToClasspath(entry);
        }
        try {
            String value = evaluate(code);
            return value == null ? "{}" : "{\"result\": {\"text/plain\": " + json(value) + "}}";
        } catch (Failure failure) {
            String parts = String.join(", ", json(failure.name), json(failure.getMessage()), json(failure.traceback));
            return "{\"error\": [" + parts + "]}";
        }
    }

    /** Returns the value of the last snippet, or null if that is no expression. */
    String evaluate(String code) throws Failure {
        String value = null;
        while (true) {
            var next = shell.sourceCodeAnalysis().analyzeCompletion(code);
            if (next.completeness() == SourceCodeAnalysis.Completeness.EMPTY) return value;
            // The compiler says what is wrong with an unfinished snippet.
            boolean complete = next.completeness().isComplete();
            value = evaluateSnippet(complete ? next.source() : code);
            if (interrupted) throw new Failure("Interrupted", "interrupted", "");
            code = complete ? next.remaining() : "";
        }
    }

    String evaluateSnippet(String source) throws Failure {
        String value = null;
        for (SnippetEvent event : shell.eval(source)) {
            if (event.causeSnippet() != null) continue;
            if (event.status() == Snippet.Status.REJECTED) throw rejection(event.snippet());
            if (event.exception() != null) throw failureOf(event.exception());
            value = switch (event.snippet().subKind()) {
                case TEMP_VAR_EXPRESSION_SUBKIND, VAR_VALUE_SUBKIND, OTHER_EXPRESSION_SUBKIND -> event.value();
                default -> null;
            };
        }
        if (value == null || value.equals("null")) return null;
        // JShell gives a string as a literal.
        boolean isLiteral = value.matches("(?s)\".*\"");
        try {
            return isLiteral ? value.substring(1, value.length() - 1).translateEscapes() : value;
        } catch (IllegalArgumentException notAnEscape) {
            return value;
        }
    }

    Failure rejection(Snippet snippet) {
        var messages = shell.diagnostics(snippet).filter(Diag::isError).map(one -> one.getMessage(Locale.ROOT));
        String message = String.join("\n", messages.toList());
        return new Failure("CompilationError", message, snippet.source().strip() + "\n" + message);
    }

    Failure failureOf(JShellException exception) {
        if (exception instanceof UnresolvedReferenceException unresolved) {
            var missing = shell.unresolvedDependencies(unresolved.getSnippet()).toList();
            String message = unresolved.getSnippet().name() + " needs " + String.join(", ", missing);
            return new Failure("CompilationError", message, message);
        }
        var traceback = new StringJoiner("\nCaused by: ");
        for (Throwable cause = exception; cause != null; cause = cause.getCause()) {
            var text = new StringBuilder(nameOf(cause) + ": " + Objects.toString(cause.getMessage(), ""));
            for (StackTraceElement frame : cause.getStackTrace()) text.append("\n\tat ").append(frame);
            traceback.add(text);
        }
        return new Failure(nameOf(exception), Objects.toString(exception.getMessage(), ""), traceback.toString());
    }

    static String nameOf(Throwable thrown) {
        String name = thrown.getClass().getName();
        if (thrown instanceof EvalException wrapped) name = wrapped.getExceptionClassName();
        // A class that a cell declares is nested in one of JShell's.
        return name.replaceFirst("^REPL\\.\\$JShell\\$\\w+\\$", "");
    }

    static String json(String text) {
        var quoted = new StringBuilder("\"");
        for (char letter : text.toCharArray()) {
            if (letter < ' ' || letter == '"' || letter == '\\') quoted.append("\\u%04x".formatted((int) letter));
            else quoted.append(letter);
        }
        return quoted.append('"').toString();
    }
}
