"""The `providers` and `usage` commands, which print the providers' state and what has been spent."""

from argparse import Namespace

from piewf_protocol.formats import dollars
from piewf_protocol.governor import ProviderState, Spending
from piewf_protocol.methods import GetProviders, GetUsage
from piewfctl.client import Client
from piewfctl.text import local_time, print_json, print_table, printable, tell

_MAX_ROWS = 10


def providers(options: Namespace) -> None:
    with Client() as client:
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
            print(printable(f"\n{each.account.provider} said: {each.detail}", keep="\n"))
    return None


def _provider_row(provider: ProviderState) -> tuple[str, ...]:
    account, state = provider.account, provider.state.replace("_", " ")
    requests = f"{provider.requests} of {provider.window}" if provider.window else str(provider.requests)
    until = local_time(provider.until, seconds=True) if provider.until else ""
    name = account.model or account.provider
    return name, state, requests, str(provider.waiting), until, account.credential, account.address


def usage(options: Namespace) -> None:
    with Client() as client:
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
