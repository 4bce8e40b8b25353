"""A worker as it is first set up, and mistreated. Temporal, TLS, git and Pi are real; the model is scripted."""

import json
import signal

import pytest

from tests.support.cluster import Worker
from tests.support.tls import TlsProxy
from tests.support.world import alive, bash, until


@pytest.mark.cold
def test_a_worker_and_a_daemon_reach_temporal_with_client_certificates(world, cluster, gate):
    with TlsProxy(world.root / "tls", cluster.server.address) as proxy:
        settings = {
            "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(proxy.certificate),
            "TEMPORAL_TLS_CLIENT_CERT_PATH": str(proxy.certificate),
            "TEMPORAL_TLS_CLIENT_KEY_PATH": str(proxy.key),
        }
        ada = cluster.workers["ada"] = Worker(cluster, "ada", "--address", proxy.address)
        ada.start()
        assert json.loads(until(lambda: ada.log.endswith("\n") and ada.log).splitlines()[0])["advice"]
        ada.process.kill()
        ada.process.wait()

        ada.env |= settings | {"TEMPORAL_NAMESPACE": "misspelt"}
        assert ada.start().process.wait() == 1
        assert ada.log.startswith("CLUSTER_UNAVAILABLE: ") and "(Namespace misspelt is not found)." in ada.log

        del ada.env["TEMPORAL_NAMESPACE"]
        ada.start().ready()
        cluster.configure(address=proxy.address)
        world.write("flow.js", "return (await shell('echo $WORKER')).stdout")
        assert world.output("run", "flow.js", "--on", cluster.queue, env=world.env | settings) == '"ada\\n"'

        world.write("flow.js", f"await shell('{gate.command}')")
        world.output("run", "flow.js", "--on", cluster.queue, "--background", env=world.env | settings)
        gate.reached()

    until(lambda: "has trouble" in ada.log)
    ada.process.kill()
    ada.process.wait()
    assert all(json.loads(line)["event"] for line in ada.log.splitlines())


def test_a_bare_account_can_commit_and_neither_a_wrecked_checkout_nor_a_hang_up_loses_track(world, cluster, gate):
    [ada] = cluster.hire("ada")
    commit = "touch new; git add new; git commit -qm Mine; git log -1 --format='%s by %an'"
    script = f"return (await shell({json.dumps(commit)})).stdout"
    assert world.value(script, on=cluster.queue) == "Mine by piewf\n"
    world.write(ada.home / ".gitconfig", "[user]\nname = Ada\nemail = ada@localhost\n")
    assert world.value(script, on=cluster.queue) == "Mine by Ada\n"

    wrecked = cluster.launch(f"return agent({json.dumps('Tidy' + chr(10) + bash('rm -rf $PWD; echo tidied-$WORKER'))})")
    assert "The last edits are lost" in world.wait(wrecked).error.message
    assert world.status(wrecked).usage.tokens == 110 * len(world.model.requests) == 220
    assert "tidied-ada" in world.output("transcript", wrecked, "1")

    settings = world.write(ada.home / ".gitconfig", f'[url "/nowhere"]\ninsteadOf = {cluster.remote}\n')
    assert f"cannot be fetched from {cluster.remote}" in world.failure(script, on=cluster.queue).message
    settings.unlink()

    run = cluster.launch(f"await shell('{gate.command}')")
    pid = gate.reached()
    ada.process.send_signal(signal.SIGHUP)
    assert until(lambda: world.events(run, "remote.returned"))[0]["reason"] == "given_back"
    assert not alive(pid)
