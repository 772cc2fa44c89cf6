# Runs cells as R's console does. The last value is the result, and each page of plots is an image.
# Usage: Rscript repl.R REQUESTS_FD ANSWERS_FD
# Nothing here is in the global environment, which belongs to the cells.
local(envir = new.env(parent = baseenv()), {
  max_values <- 1e6
  pipes <- paste0("/dev/fd/", commandArgs(trailingOnly = TRUE))
  plots <- file.path(tempdir(), "plots")
  devices_opened <- 0

  open_device <- function(...) {
    dir.create(plots, showWarnings = FALSE, recursive = TRUE)
    devices_opened <<- devices_opened + 1
    pages <- file.path(plots, sprintf("%09d-%%06d.png", devices_opened))
    grDevices::png(pages, width = 7, height = 5, units = "in", res = 120, type = "cairo")
  }
  options(device = open_device, warn = 1)

  # A device that a cell has opened on a file of its own stays open for the next cell.
  take_plots <- function() {
    for (number in rev(grDevices::dev.list())) {
      if (isTRUE(startsWith(c(attr(.Devices[[number]], "filepath"), "")[1], plots))) grDevices::dev.off(number)
    }
    files <- list.files(plots, full.names = TRUE)
    on.exit(unlink(files))
    lapply(files, function(file) {
      encoded <- jsonlite::base64_enc(readBin(file, "raw", file.size(file)))
      list("text/plain" = "<Plot>", "image/png" = gsub("\n", "", encoded, fixed = TRUE))
    })
  }

  # From the global environment, so that the methods that cells define are found.
  show_value <- function(value) eval(quote(base::print(x)), list(x = value), globalenv())

  more_formats <- function(value) {
    if (!is.data.frame(value) || prod(dim(value)) >= max_values) return(list())
    columns <- jsonlite::toJSON(as.list(value), na = "null", digits = NA, POSIXt = "ISO8601", force = TRUE)
    list("text/html" = repr::repr_html(value), "berth/data" = columns)
  }

  # Printing a ggplot draws it, and gives no text.
  formats_of <- function(value) {
    lines <- utils::capture.output(show_value(value))
    if (length(lines) == 0) return(NULL)
    c(list("text/plain" = paste(lines, collapse = "\n")), tryCatch(more_formats(value), error = function(e) NULL))
  }

  cell <- function(expression) withVisible(eval(expression, globalenv()))

  evaluate <- function(code) {
    expressions <- parse(text = code, keep.source = FALSE, encoding = "UTF-8")
    for (number in seq_along(expressions)) {
      outcome <- cell(expressions[[number]])
      if (!outcome$visible) next
      if (number == length(expressions)) return(formats_of(outcome$value))
      show_value(outcome$value)
    }
  }

  traceback_of <- function(calls) {
    lines <- vapply(calls, function(call) deparse(call, nlines = 1), "")
    own <- max(0, which(lines == "eval(expression, globalenv())"))
    lines <- if (own > 0) lines[-seq_len(own)]
    utils::tail(grep("^(\\.handleSimpleError|h)\\(|^\\(function \\(error", lines, value = TRUE, invert = TRUE), 50)
  }

  answer <- function(request) {
    calls <- list()
    tryCatch(
      withCallingHandlers(
        allowInterrupts(list(result = evaluate(request$code))),
        error = function(error) calls <<- sys.calls()
      ),
      interrupt = function(signal) list(error = list("Interrupted", "interrupted", "")),
      error = function(error) {
        message <- paste(conditionMessage(error), collapse = "\n")
        list(error = list(class(error)[1], message, paste(c(traceback_of(calls), message), collapse = "\n")))
      }
    )
  }

  catch_up <- function(request) {
    if (request$reseed) {
      source <- file("/dev/urandom", "rb", raw = TRUE)
      set.seed(sum(readBin(source, "integer", 2, size = 2) * c(1, 32767)))
      close(source)
    }
    for (name in names(request$changes)) {
      value <- request$changes[[name]]
      if (is.null(value)) Sys.unsetenv(name) else do.call(Sys.setenv, structure(list(value), names = name))
    }
  }

  # A pipe is opened for each use, since a cell may call closeAllConnections().
  with_pipe <- function(number, mode, use) {
    pipe <- file(pipes[number], mode, raw = TRUE)
    on.exit(close(pipe))
    use(pipe)
  }

  suspendInterrupts(while (length(line <- with_pipe(1, "r", function(pipe) readLines(pipe, 1))) > 0) {
    # An interrupt that came after the last cell had ended is not for this one.
    tryCatch(allowInterrupts(Sys.sleep(0)), interrupt = function(signal) NULL)
    request <- jsonlite::parse_json(line)
    catch_up(request)
    reply <- c(Filter(Negate(is.null), answer(request)), list(displays = take_plots()))
    flush(stdout())
    text <- jsonlite::toJSON(reply, auto_unbox = TRUE, json_verbatim = TRUE)
    with_pipe(2, "w", function(pipe) writeLines(text, pipe, useBytes = TRUE))
  })
})
