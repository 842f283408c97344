"""A JVM takes its proxy and its roots from system properties."""

import shutil
import subprocess
from pathlib import Path

import pytest

from otel_agent_replay.bridge.proxy import environment, java
from otel_agent_replay.bridge.proxy.addresses import Address
from tests.bridge.proxy.conftest import PROGRAMS
from tests.support.programs import need

TRUST = ["-Djavax.net.ssl.trustStore=roots.p12", "-Djavax.net.ssl.trustStorePassword=Hq7x2Rw9pp"]


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    subprocess.run([need("javac", "agents in Java"), "-d", folder, PROGRAMS / "Agent.java"], check=True)
    return folder


@pytest.fixture
def arguments(shell, classes, secure_provider):
    """Those of `java` for an agent whose model has a private root, which is in roots.p12."""
    shutil.copy(classes / "Agent.class", shell.folder)
    keytool = ["keytool", "-importcert", "-noprompt", "-keystore", "roots.p12", "-storepass", "Hq7x2Rw9pp"]
    shell.run(*keytool, "-file", secure_provider.authority)
    return ["Agent", secure_provider.url, shell.provider.url]


@pytest.mark.slow
@pytest.mark.parametrize("place", ["variable", "command"])
def test_https_replays_with_the_users_trust_store(shell, secure_provider, arguments, place):
    shell.env["ALL_PROXY"] = "http://127.0.0.1:1"  # A JVM does not use it.
    if place == "variable":
        shell.env["JAVA_TOOL_OPTIONS"] = " ".join(TRUST)
    recorded = shell.record(command=["java", *(TRUST if place == "command" else ()), *arguments])
    replayed = shell.replay()

    assert shell.step_names() == ["chat gpt-4o-mini", "GET /random"]
    assert (replayed.report["verdict"], replayed.stdout) == ("identical", recorded.stdout)
    assert secure_provider.hits.total() == 1


@pytest.mark.slow
def test_a_store_that_a_script_names_still_works_and_never_replays(shell, secure_provider, arguments):
    shell.script_agent(f"ask Hi; java {' '.join(TRUST + arguments)}")
    assert "TLS with certificates of the client's own" in shell.record().stderr
    shell.replay(status=3)
    assert secure_provider.hits.total() == 1


def test_a_jvm_keeps_its_own_roots_and_its_own_proxy(tmp_path, secure_provider):
    installed = java.roots(need("java", "agents in Java"), {})
    trusted = [*environment.as_der(Path(secure_provider.authority).read_bytes()), *installed]
    proxy, store = Address("127.0.0.1", 1), tmp_path / "store"
    java.for_proxy({}, [], proxy, store, trusted)
    listed = subprocess.check_output(["keytool", "-list", "-keystore", store, "-storepass", "changeit"], text=True)
    own = subprocess.check_output(["keytool", "-list", "-cacerts", "-storepass", "changeit"], text=True)

    assert listed.count("trustedCertEntry") == own.count("trustedCertEntry") + 1
    assert not java.for_proxy({}, ["java", "-Dhttps.proxyHost=proxy.test"], proxy, store, trusted)
