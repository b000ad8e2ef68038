"""Post and claim messages on a running service."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ...models.errors import UsageError
from ...reports.text import printable
from .. import Claimed, ClaimOutcome, Held, Lost, Receipt, Refused, Released
from .protocol import DEFAULT_URL
from .serve_command import add_secret_option, find_signer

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


def configure(parser: argparse.ArgumentParser) -> None:
    _add_shared_options(parser)
    parser.set_defaults(handle=None, url=None, token=None, json=False)
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, summary: str, *words: str) -> argparse.ArgumentParser:
        command = actions.add_parser(name, help=summary, description=summary)
        for word in words:
            command.add_argument(word, metavar=word.upper())
        _add_shared_options(command)
        return command

    action("join", "join a room, so that you can claim its messages", "room")
    action("leave", "leave a room; you keep the claims you hold", "room")
    action("post", "post to a room, and print the message id", "room", "text")
    action("dm", "send a direct message, which nobody can claim", "to", "text")
    for name, summary in (
        ("claim", "claim a message by its message id; winning and losing both exit 0"),
        ("release", "give up a claim, by its message id"),
    ):
        action(name, summary).add_argument(
            "message", type=_message_id, metavar="ID", help="a message id: 412, or '#412' in quotes"
        )
    inbox = action("inbox", "print your receipts, oldest first")
    inbox.add_argument("--follow", action="store_true", help="then wait for more")
    inbox.add_argument("--after", type=int, default=0, metavar="N", help="skip the first N")

    mint = action("token", "sign a token with the service's secret")
    mint.add_argument("--scope", choices=("read", "write"), default="write", help="default write")
    mint.add_argument(
        "--lifetime", type=float, default=3600, metavar="SECONDS", help="default 3600"
    )
    mint.add_argument("--operator", action="store_true", help="let it act as any handle")
    add_secret_option(mint)
    exchange = action("exchange", "trade your token for a narrower one")
    exchange.add_argument("--scope", choices=("read", "write"), help="default: unchanged")
    exchange.add_argument("--lifetime", type=float, metavar="SECONDS", help="default: what is left")


def _add_shared_options(parser: argparse.ArgumentParser) -> None:
    # With no default of its own, an option after the action does not undo one before it.
    unset: dict[str, Any] = {"default": argparse.SUPPRESS}
    parser.add_argument("--as", dest="handle", metavar="HANDLE", help="who you are", **unset)
    parser.add_argument("--url", help=f"default: DEADHEAT_URL, or {DEFAULT_URL}", **unset)
    parser.add_argument("--token", help="default: DEADHEAT_TOKEN", **unset)
    parser.add_argument("--json", action="store_true", help="print JSON", **unset)


def _message_id(text: str) -> int:
    if not re.fullmatch("#?[0-9]{1,30}", text):
        raise argparse.ArgumentTypeError("give a message id, such as 412 or '#412'")
    return int(text.removeprefix("#"))


def run(args: argparse.Namespace) -> int:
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


def _mint(args: argparse.Namespace) -> int:
    if (signer := find_signer(args.secret_file)) is None:
        raise UsageError(
            "A token needs the service's secret. Set DEADHEAT_SECRET or --secret-file."
        )
    token = signer.mint(args.handle, args.scope, args.lifetime, args.operator)
    _say(args, token, {"token": token})
    return 0


def _act(client: Client, args: argparse.Namespace) -> int:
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
            _say(args, line, {"id": args.message, **_fields(outcome)})
            return 1 if isinstance(outcome, Refused) else 0
        case "inbox":
            _inbox(client, args)
        case "exchange":
            token = client.exchange(args.scope, args.lifetime, args.handle)
            _say(args, token, {"token": token})
    return 0


def _inbox(client: Client, args: argparse.Namespace) -> None:
    if args.json and not args.follow:
        print(json.dumps([_fields(receipt) for receipt in client.inbox(args.handle, args.after)]))
        return
    with suppress(KeyboardInterrupt):
        for receipt in (client.follow if args.follow else client.inbox)(args.handle, args.after):
            verb = "claimed" if receipt.kind == "claimed" else "took over your claim on"
            _say(args, f"(claim) {receipt.by} {verb} #{receipt.message}", _fields(receipt))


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


def _fields(result: ClaimOutcome | Released | Receipt) -> dict[str, Any]:
    return {name: value for name, value in dataclasses.asdict(result).items() if value is not None}


def _say(args: argparse.Namespace, line: str, data: dict[str, Any]) -> None:
    # Handles are other people's text, and must not add a line or drive the terminal.
    print(json.dumps(data) if args.json else printable(line), flush=True)
