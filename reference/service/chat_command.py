"""Post and claim messages on a running service."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from itertools import islice
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import click

from ...models.errors import UsageError
from ...reports.text import printable
from .. import Claimed, ClaimOutcome, Held, Lost, Refused, Released
from ..results import as_json
from .protocol import DEFAULT_URL
from .serve_command import SECRET_FILE, find_signer

if TYPE_CHECKING:
    from ..client import Client

_REASONS = {
    "unknown": "there is no such message",
    "dm": "it is a direct message",
    "own": "it is your own message",
    "not_member": "you have not joined its room",
    "not_claimed": "nobody has claimed it",
    "not_allowed": "you are neither its holder nor its author",
}
#: These may come before the action or after it.
_SHARED = [
    click.Option(["--as", "handle"], metavar="HANDLE", help="Who you are."),
    click.Option(["--url"], help=f"By default DEADHEAT_URL, or {DEFAULT_URL}."),
    click.Option(["--token"], help="By default DEADHEAT_TOKEN."),
    click.Option(["--json"], is_flag=True, help="Print JSON."),
]
_SCOPE = click.Choice(("read", "write"))

chat = click.Group("chat", params=[*_SHARED], help="Talk to a running service.")


class _Action(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A flag may be cut to a prefix that only it has, and text may be `-1` or `- a list`."""
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        known = {name: each for each in options for name in each.opts}
        flags: list[str] = []
        words: list[str] = []
        rest = iter(args)
        for word in rest:
            name, equals, value = word.partition("=")
            matches = [name] if name in known else [each for each in known if each.startswith(name)]
            if word == "--":
                words += rest
            elif len(matches) == 1:
                flags.append(matches[0] + equals + value)
                flags += [] if equals or known[matches[0]].is_flag else islice(rest, 1)
            else:
                (flags if re.fullmatch(r"-[^\d. ][^ ]*", word) else words).append(word)
        return super().parse_args(ctx, [*flags, "--", *words] if words else flags)

    def invoke(self, ctx: click.Context) -> int:
        assert ctx.parent is not None
        before = {
            name: value
            for name, value in ctx.parent.params.items()
            if value and not ctx.params[name]
        }
        return _run(SimpleNamespace(action=self.name, **ctx.params | before))


def _action(name: str, summary: str, *own: click.Parameter | str) -> None:
    """A string among its `own` parameters names an argument."""
    params = [click.Argument([each]) if isinstance(each, str) else each for each in own]
    chat.add_command(_Action(name, params=[*params, *_SHARED], help=summary, short_help=summary))


def _message_id(text: str) -> int:
    if not re.fullmatch("#?[0-9]{1,30}", text):
        raise click.BadParameter("give a message id, such as 412 or '#412'")
    return int(text.removeprefix("#"))


_MESSAGE = click.Argument(["message"], type=_message_id, metavar="ID")
_action("join", "Join a room, so that you can claim its messages.", "room")
_action("leave", "Leave a room. You keep the claims that you hold.", "room")
_action("post", "Post to a room, and print the message id.", "room", "text")
_action("dm", "Send a direct message, which nobody can claim.", "to", "text")
_action("claim", "Claim by message id, 412 or '#412'. Winning and losing both exit 0.", _MESSAGE)
_action("release", "Give up a claim, by its message id.", _MESSAGE)
_action(
    "inbox",
    "Print your receipts, oldest first.",
    click.Option(["--follow"], is_flag=True, help="Then wait for more."),
    click.Option(["--after"], default=0, metavar="N", help="Skip the first N."),
)
_action(
    "token",
    "Sign a token with the service's secret.",
    click.Option(["--scope"], type=_SCOPE, default="write"),
    click.Option(["--lifetime"], default=3600.0, metavar="SECONDS"),
    click.Option(["--operator"], is_flag=True, help="Let it act as any handle."),
    SECRET_FILE,
)
_action(
    "exchange",
    "Trade your token for a narrower one.",
    click.Option(["--scope"], type=_SCOPE, show_default="unchanged"),
    click.Option(["--lifetime"], type=float, metavar="SECONDS", show_default="what is left"),
)


def _run(args: SimpleNamespace) -> int:
    if args.handle is None and args.action != "exchange":
        raise UsageError("Say who you are, with --as HANDLE.")
    try:
        if args.action == "token":
            return _mint(args)
        from ..client import Client

        url = args.url or os.getenv("DEADHEAT_URL") or DEFAULT_URL
        with Client(url, token=args.token or os.getenv("DEADHEAT_TOKEN") or None) as client:
            return _act(client, args)
    except BrokenPipeError:
        raise
    except PermissionError as error:
        remedy = "Check --as, and --token or DEADHEAT_TOKEN."
        raise UsageError(f"Not allowed: {error}. {remedy}") from None
    except ConnectionError as error:
        remedy = "Check that `deadheat serve` is running at --url or DEADHEAT_URL."
        raise UsageError(f"The call failed: {error}. {remedy}") from None
    except ValueError as error:
        raise UsageError(f"Rejected: {error}.") from None


def _mint(args: SimpleNamespace) -> int:
    if (signer := find_signer(args.secret_file)) is None:
        raise UsageError(
            "A token needs the service's secret. Set DEADHEAT_SECRET or --secret-file."
        )
    token = signer.mint(args.handle, args.scope, args.lifetime, args.operator)
    _say(args, token, {"token": token})
    return 0


def _act(client: Client, args: SimpleNamespace) -> int:
    match args.action:
        case "join":
            client.join(args.room, args.handle)
            _say(args, f"joined {args.room}", {"room": args.room})
        case "leave":
            client.leave(args.room, args.handle)
            _say(args, f"left {args.room}", {"room": args.room})
        case "post":
            message = client.post(args.room, args.handle, args.text)
            _say(args, f"posted #{message} to {args.room}", {"id": message})
        case "dm":
            message = client.dm(args.handle, args.to, args.text)
            _say(args, f"sent #{message} to {args.to}", {"id": message})
        case "claim" | "release":
            outcome = getattr(client, args.action)(args.message, args.handle)
            line = _outcome_line(args.action, args.message, outcome)
            _say(args, line, {"id": args.message, **as_json(outcome)})
            return 1 if isinstance(outcome, Refused) else 0
        case "inbox":
            _inbox(client, args)
        case "exchange":
            token = client.exchange(args.scope, args.lifetime, args.handle)
            _say(args, token, {"token": token})
    return 0


def _inbox(client: Client, args: SimpleNamespace) -> None:
    if args.json and not args.follow:
        print(json.dumps([as_json(receipt) for receipt in client.inbox(args.handle, args.after)]))
        return
    with suppress(KeyboardInterrupt):
        for receipt in (client.follow if args.follow else client.inbox)(args.handle, args.after):
            verb = "claimed" if receipt.kind == "claimed" else "took over your claim on"
            _say(args, f"(claim) {receipt.by} {verb} #{receipt.message}", as_json(receipt))


def _outcome_line(action: str, message: int, outcome: ClaimOutcome | Released) -> str:
    match outcome:
        case Claimed(previous_holder=previous):
            takeover = f" (taken over from {previous})" if previous else ""
            return f"claimed #{message} → {outcome.author}{takeover}"
        case Lost():
            ago = _span(max(0, outcome.now - outcome.claimed_at) // 1000)
            left = _span((outcome.expires_at - outcome.now + 999) // 1000)
            held = f"#{message} already claimed by {outcome.holder} {ago} ago"
            return f"{held} (claimable again in {left})"
        case Held():
            return f"you already hold #{message}"
        case Released():
            return f"released #{message}"
        case Refused(reason):
            return f"cannot {action} #{message}: {_REASONS[reason]} ({reason})"


def _span(seconds: int) -> str:
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes}m{seconds}s"
    return f"{minutes}m{seconds}s" if minutes else f"{seconds}s"


def _say(args: SimpleNamespace, line: str, data: dict[str, Any]) -> None:
    # Handles are other people's text, and must not add a line or drive the terminal.
    print(json.dumps(data) if args.json else printable(line), flush=True)
