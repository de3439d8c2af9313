"""Turns what can go wrong into one message that says what to do next."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from station.cli.output import plain
from station.client import Unreachable, Unverified, WrongStation
from station.config import StartupError
from station.wire.refusal import Code, Refusal

REFUSED, UNREACHABLE, UNVERIFIED = 1, 3, 4  # Exit statuses. Click has 2 for wrong usage.
INTERRUPTED = 130  # As a shell reports Ctrl-C.

_NEXT: dict[str | None, str] = {  # By a refusal's reason, or else by its code.
    "direct_download_not_allowed": "To allow it: station realm set REALM --blob-links on",
    "not_a_creator": "",  # The refusal says what to do, and no grant would help.
    "realm_owner_must_transfer": "To hand it to a member: station realm transfer REALM PERSON",
    Code.CAPABILITY_DENIED: "An admin can give you rights with `station grant give`, to the key "
    "that `station key show` prints.",
    Code.UNRECOGNIZED_ENDPOINT: "Is that the Station's URL? Its ops listener has another port.",
    Code.NOT_FOUND: "If you have been invited, run `station join` with the link first. If you "
    "were a member, you may have been removed.",
}


class Failure(click.ClickException):
    """The message may quote other people, so it is made safe for a terminal."""

    def __init__(self, message: object, advice: str = "", status: int = REFUSED) -> None:
        super().__init__(f"{plain(message)}\n{plain(advice)}".rstrip())
        self.exit_code = status  # type: ignore[misc]


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        advice = _NEXT.get(refusal.reason, _NEXT.get(refusal.code, ""))
        raise Failure(_noted(refusal), advice) from None
    except WrongStation as error:
        advice = f"If you know that it was replaced: station trust {error.found} --url {error.url}"
        raise Failure(error, advice, UNVERIFIED) from None
    except Unverified as error:
        private = "For a private authority, name its certificate in SSL_CERT_FILE."
        advice = private if "CERTIFICATE_VERIFY_FAILED" in str(error) else ""
        raise Failure(_noted(error), advice, UNVERIFIED) from None
    except Unreachable as error:
        advice = "Start one with `station serve`, or name another with --url."
        if " http://" in str(error) and "Server disconnected" in str(error):
            advice = "Something is listening there. If it uses TLS, write https:// in its URL."
        raise Failure(_noted(error), advice, UNREACHABLE) from None
    except KeyboardInterrupt:
        raise click.exceptions.Exit(INTERRUPTED) from None
    except BrokenPipeError:
        raise  # Click ends quietly, as `station log | head` expects.
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        raise Failure(cause) from None
    except (ValueError, StartupError) as error:
        raise Failure(_noted(error)) from None


def _noted(error: Exception) -> str:
    return "; ".join([str(error), *getattr(error, "__notes__", ())])
