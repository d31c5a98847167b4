"""The stack as it is deployed: its own passwords, roles, ACL and configuration, over TLS."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
import trustme
from databases import DEPLOY, Postgres, Redis, postgres_program, wait_for
from servers import find_program
from stack import send, settings, stored
from traffic import GENERATION, batch, block, hello, live_now

from fleetdrill.backend.ledger import FleetSettings, StoreError
from fleetdrill.backend.relay import QueueError
from fleetdrill.backend.urls import create_store, lasting_url, open_queue, open_store
from fleetdrill.wire.messages import Gap


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    secrets = folder / "deploy/secrets"
    secrets.parent.mkdir()
    subprocess.run([sys.executable, DEPLOY / "make_secrets.py", secrets, "--devices=2"], check=True)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        folder / "server.pem"
    )
    return SimpleNamespace(
        folder=folder,
        secrets=secrets,
        password=lambda owner: (secrets / f"{owner}_password").read_text(),
    )


@pytest.fixture(scope="module")
def secure_store_url(site):
    server = Postgres(tls=site.folder / "server.pem")
    server.start()
    psql = [postgres_program("psql"), "-Xqv", "ON_ERROR_STOP=1", "-f", DEPLOY / "roles.sql"]
    subprocess.run([*psql, server.url()], env=os.environ | {"SECRETS": site.secrets}, check=True)
    options = f"sslmode=verify-full&sslrootcert={site.folder}/ca.pem"
    yield f"postgresql://backend@127.0.0.1:{server.port}/fleetdrill?{options}"
    server.remove()


@pytest.fixture(scope="module")
def secure_queue_url(site):
    server = Redis(
        site.folder, "--include", site.secrets / "queue_login", tls=site.folder / "server.pem"
    )
    server.start()
    yield f"{server.url}?ca_file={site.folder}/ca.pem"
    server.stop()


def test_each_device_is_kept_to_its_own_topics(
    site, secure_store_url, secure_queue_url, start_mosquitto, launch, fleetdrill, monkeypatch
):
    devices = dict(
        line.split(":") for line in (site.secrets / "device_passwords").read_text().split()
    )
    broker = start_mosquitto(users={"backend": site.password("broker"), **devices})
    for role in ("broker", "queue", "store"):
        monkeypatch.setenv(
            f"FLEETDRILL_{role.upper()}_PASSWORD_FILE", f"{site.secrets}/{role}_password"
        )
    monkeypatch.setenv("FLEETDRILL_BROKER_USER", "backend")
    monkeypatch.setenv("FLEETDRILL_BROKER", broker.url)
    backend = launch("backend", "--store", secure_store_url, "--queue", secure_queue_url).said(
        "serving"
    )
    fleet = launch(
        "fleet",
        "--passwords",
        site.secrets / "device_passwords",
        "--backlog=1h",
        "--for=1s",
        *settings(fleet__devices=2),
    )
    assert fleet.process.wait(60) == 0

    first = {"username": "dev-000001", "password": devices["dev-000001"]}
    send(broker, "history", block(0), device="dev-000002", **first)
    send(broker, "live", live_now(time.time()), device="dev-000002", **first)
    send(broker, "history", block(0), device="dev-000001", **first)
    writers = f"SELECT string_agg(device, ' ') FROM streams WHERE generation = {GENERATION}"
    assert wait_for(lambda: stored(secure_store_url, writers)) == "dev-000001"

    as_device = os.environ | {
        "FLEETDRILL_BROKER_USER": first["username"],
        "FLEETDRILL_BROKER_PASSWORD": first["password"],
        "FLEETDRILL_BROKER_PASSWORD_FILE": "",
    }
    refused = fleetdrill("tempo", "pause", env=as_device)
    assert refused.returncode == 3
    assert "dropped the order" in refused.stderr
    assert json.loads(fleetdrill("tempo", "--json").stdout)["mode"] == "automatic"
    for owner in ("broker", "queue", "store"):
        assert site.password(owner) not in backend.log


def test_a_wrong_password_or_certificate_is_named(site, secure_store_url, secure_queue_url):
    attempts = {
        secure_store_url.replace("backend@", "backend:{}@"): (
            "store",
            lambda url: open_store(url, None),
        ),
        secure_queue_url.replace("//", "//:{}@", 1): (
            "queue",
            lambda url: open_queue(url, "fleet", "test").exchange([], 1),
        ),
    }
    for template, (role, attempt) in attempts.items():
        right = template.format(site.password(role))
        for url, cause in (
            (template.format("hunter2"), "wrong user or password"),
            (template.replace(":{}@", "@"), "it wants a password"),
            (right.replace("/ca.pem", "/other-ca.pem"), "certificate is not trusted"),
            (right.replace("127.0.0.1", "localhost"), "certificate is for another host"),
        ):
            with pytest.raises((StoreError, QueueError), match=cause) as caught:
                attempt(url)
            assert not re.search(f"hunter2|{site.password(role)}", str(caught.value))


def test_a_result_keeps_no_login():
    url = "postgresql://ann:hunter2@127.0.0.1:5/fleet?sslmode=require&sslpassword=hunter3"
    assert lasting_url(url) == "postgresql://127.0.0.1:5/fleet?sslmode=require"


def test_grafana_can_run_every_query_of_its_dashboard_and_change_nothing(site, secure_store_url):
    def url_of(user, owner):
        return secure_store_url.replace("backend@", f"{user}:{site.password(owner)}@")

    with closing(create_store(url_of("backend", "store"), "shown", FleetSettings())) as store:
        gap = Gap(1, GENERATION, 1, 2, "corrupt")
        store.commit(batch(hello(), block(0, 12), gap, device="shown-1"), 1.0)
    dashboard = json.loads((DEPLOY / "grafana/fleet.json").read_text())
    queries = [panel["targets"][0]["rawSql"] for panel in dashboard["panels"]]
    with closing(open_store(url_of("reader", "reader"), "shown")) as store:
        for query in queries + [variable["query"] for variable in dashboard["templating"]["list"]]:
            sql = re.sub(r"\$__timeFilter\((\w+)\)", r"\1 > '2020-01-01'", query)
            sql = sql.replace("${fleet:sqlstring}", "'shown'")
            assert store.query(sql.replace("${device:sqlstring}", "'shown-1'")), query
        with pytest.raises(StoreError, match="permission denied"):
            store.query("DELETE FROM blocks RETURNING 1")


def test_the_compose_file_is_valid_pinned_and_closed(site):
    compose, yaml = find_program("docker-compose"), pytest.importorskip("yaml")
    shutil.copy(DEPLOY.parent / "docker-compose.yml", site.folder)
    checked = subprocess.run([compose, "config"], cwd=site.folder, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    written = yaml.safe_load((site.folder / "docker-compose.yml").read_text())
    assert all((site.folder / secret["file"]).is_file() for secret in written["secrets"].values())
    for service in written["services"].values():
        assert "build" in service or re.search(r":\d+\.\d+\.\d+", service["image"])
        assert service["healthcheck"]["test"]
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        passwords = [name for name in service.get("environment", ()) if "PASSWORD" in name]
        assert all(name.endswith("_FILE") for name in passwords)
        mounted = [volume.split(":")[0] for volume in service.get("volumes", ())]
        assert all((DEPLOY.parent / path).exists() for path in mounted if path.startswith("./"))
