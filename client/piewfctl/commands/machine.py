"""The commands for this machine's daemon, workers, Pi extension and private Pi, and its providers and spending."""

import os
import shlex
import shutil
import sys
import time
from argparse import Namespace

from piewf_protocol.errors import Code, WorkflowError
from piewf_protocol.formats import dollars, duration
from piewf_protocol.governor import ProviderState, Spending
from piewf_protocol.locations import daemon_log
from piewf_protocol.methods import GetProviders, GetUsage, Hello
from piewfctl import daemon
from piewfctl.client import Client
from piewfctl.pi.install import install_shim, uninstall_shim
from piewfctl.pi.runtime import install, installed
from piewfctl.systemd.manager import install_units, install_worker
from piewfctl.text import local_time, print_json, print_table, printable, tell


def start_daemon(client: Client, options: Namespace) -> None:
    print(f"piewfd is running as pid {client.call(Hello()).pid}.")


def stop_daemon(client: Client, options: Namespace) -> None:
    if not daemon.stop(os.environ):
        return print("piewfd was not running.")
    print("piewfd has stopped.")
    return tell("The next command starts it again, as does a Pi that has runs going. Runs then carry on.")


def install_daemon(client: Client, options: Namespace) -> None:
    """Install the daemon as a systemd user service."""
    install_units(os.environ)


def daemon_status(client: Client, options: Namespace) -> None:
    client.autostart = not options.no_start
    info = client.call(Hello())
    if options.json:
        return print_json(info)
    return print_table(
        [
            ("Version", info.version),
            ("Pid", str(info.pid)),
            ("Up for", duration(time.time() * 1000 - info.started_at)),
            ("Active runs", str(info.active_runs)),
            ("Socket", info.socket),
            ("Store", info.home),
            ("Log", daemon.JOURNAL if daemon.is_managed(os.environ) else str(daemon_log(os.environ))),
        ]
    )


def worker(client: Client, options: Namespace) -> None:
    """Replace this process with a remote worker or, with `--install`, write the worker's systemd unit."""
    given = {"--address": options.address, "--concurrency": options.concurrency}
    flags = [f"{flag}={value}" for flag, value in given.items() if value is not None]
    if options.install:
        install_worker(os.environ, options.queue, flags)
        if not options.address:
            tell("It has no --address, so it starts only if the store's daemon.toml has `[cluster] address`.")
    else:  # Clients never import the daemon. -P keeps the current folder out of its imports.
        os.execv(sys.executable, [sys.executable, "-P", "-m", "piewfd.worker", f"--queue={options.queue}", *flags])


def add_to_pi(client: Client, options: Namespace) -> None:
    install_shim(os.environ)


def remove_from_pi(client: Client, options: Namespace) -> None:
    uninstall_shim(os.environ)


def install_runtime(client: Client, options: Namespace) -> None:
    folder = install(os.environ, tell)
    tell(f"Pi is ready in {folder}")
    if not shutil.which("pi"):
        tell(f"There is no `pi` on your PATH. To start it yourself, as for /login: {shlex.quote(str(folder / 'pi'))}")


def runtime_path(client: Client, options: Namespace) -> None:
    if (folder := installed(os.environ)) is None:
        raise WorkflowError(Code.PI_UNAVAILABLE, "The runtime is not installed. Run `piewfctl runtime install`.")
    print(folder)


_MAX_ROWS = 10


def providers(client: Client, options: Namespace) -> None:
    machine = client.call(GetProviders())
    if machine.problem:
        tell(f"Warning: {machine.problem}")
    if options.json:
        return print_json(machine)
    cap = "" if machine.daily_cost_usd is None else f" of {dollars(machine.daily_cost_usd)}"
    print_table(
        [
            ("Agents", f"{machine.agents} of {machine.max_agents}"),
            *(("", f"at most {most} of {name}") for name, most in machine.ceilings.items()),
            ("Commands", f"{machine.commands} of {machine.max_commands}"),
            ("Today", dollars(machine.today_usd) + cap),
            ("Settings", machine.settings_file),
        ]
    )
    print()
    if not machine.providers:
        return print("No provider has been asked yet.")
    head = ("PROVIDER", "STATE", "REQUESTS", "WAITING", "NEXT TRY", "KEY", "ADDRESS")
    print_table([head, *map(_provider_row, machine.providers)])
    for each in machine.providers:
        if each.detail:
            print(printable(f"\n{each.account.name} said: {each.detail}", keep="\n"))
    return None


def _provider_row(provider: ProviderState) -> tuple[str, ...]:
    account, state = provider.account, provider.state.replace("_", " ")
    requests = f"{provider.requests} of {provider.window}" if provider.window else str(provider.requests)
    until = local_time(provider.until, seconds=True) if provider.until else ""
    return account.name, state, requests, str(provider.waiting), until, account.credential, account.address


def usage(client: Client, options: Namespace) -> None:
    report = client.call(GetUsage(days=options.days))
    if options.json:
        return print_json(report)
    if not report.days:
        return tell(f"Nothing has been spent since {report.since}.")
    tables = {"day": report.days, "project": report.projects, "model": report.models, "run": report.runs}
    rows: list[tuple[str, ...]] = []
    for by in [options.by] if options.by else tables:
        shown = tables[by] if options.by else tables[by][:_MAX_ROWS]
        rows += [(by.upper(), "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "COST"), *map(_spending_row, shown)]
        if hidden := len(tables[by]) - len(shown):
            rows.append((f"and {hidden:,} more: --by {by}", *[""] * 5))
        rows.append(("",) * 6)
    print_table([*rows, (f"Since {report.since}", *_spending_row(report.total)[1:])])
    if unpriced := [each.key for each in report.models if each.unpriced_tokens]:
        note = f"Pi has no price for {', '.join(unpriced)}, so `daily_cost_usd` cannot count that."
        print(printable(f"\n? {note} Give it a `cost` in Pi's models.json.", keep="\n"))
    return None


def _spending_row(entry: Spending) -> tuple[str, ...]:
    spent, unknown = entry.spent, "?" if entry.unpriced_tokens else ""
    cost = " + ".join(filter(None, [dollars(spent.cost) if spent.cost or not unknown else "", unknown]))
    tokens = (f"{each:,}" for each in (spent.input, spent.output, spent.cache_read, spent.cache_write))
    return f"{entry.key[:8]} {entry.name}" if entry.name else entry.key, *tokens, cost
