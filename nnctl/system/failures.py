"""Any exception as an exit code and a message."""

from nnctl.errors import NnctlError, StoppedError, WorkError


def explain(error: BaseException) -> tuple[int, str]:
    match error:
        case StoppedError():
            return error.exit_code, str(error)
        case NnctlError():
            return error.exit_code, f"error: {error}"
        case MemoryError():
            cure = "lower train.batch_size or train.memory, or use a smaller network"
            return WorkError.exit_code, f"error: out of memory ({error}); {cure}"
    import traceback  # which --help should not wait for

    return WorkError.exit_code, "".join(traceback.format_exception(error))
