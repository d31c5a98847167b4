"""A real scheduler process, and real servers on loopback for it to write to."""

import email
import email.policy
import json
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from paho.mqtt.client import CallbackAPIVersion, Client
from servers import free_port
from traffic import live_now

from fleetdrill.cli.step_check import check_command
from fleetdrill.schedule import history
from fleetdrill.schedule.jobs import load_jobs
from fleetdrill.schedule.run_requests import start_by_hand
from fleetdrill.schedule.state import State
from fleetdrill.wire.messages import encode

COMMAND = (sys.executable, "-P", "-m", "fleetdrill")
SECRET = "hunter2-s3cret"
ENDED = ("succeeded", "failed", "cancelled")


def eventually(condition):
    give_up_s = time.monotonic() + 180
    while not (found := condition()):
        assert time.monotonic() < give_up_s, "it never happened"
        time.sleep(0.05)
    return found


class Webhook:
    """Answers with the statuses in `refusals` first. It keeps only what it accepts."""

    def __init__(self):
        self.posts, self.refusals, self.takes_attachments = [], [], True
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                post = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = webhook.refusals.pop(0) if webhook.refusals else 200
                if post["attachments"] and not webhook.takes_attachments:
                    status = 413
                if status == 200:
                    webhook.posts.append(post | {"at_s": time.time()})
                self.send_response(status)
                self.send_header("Location", "/login")
                self.end_headers()

            def do_GET(self):
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.url = f"json://ops:{SECRET}@127.0.0.1:{self._server.server_port}/{SECRET}?rto=120"

    @property
    def titles(self):
        return [post["title"] for post in self.posts]

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Mailbox:
    def __init__(self):
        self.mails, self.recipients, self.refusals = [], [], {}
        self.most_bytes = 2**30
        port = free_port()
        self._server = Controller(self, "127.0.0.1", port, ready_timeout=120, server_hostname="m")
        self._server.start()
        self.url = f"mailto://127.0.0.1:{port}?from=drills@example.com&to=ops@example.com"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.refusals.get(address):
            return self.refusals[address].pop(0)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if len(envelope.content) > self.most_bytes:
            return "552 Too large"
        self.recipients += envelope.rcpt_tos
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def close(self):
        self._server.stop()


class Scheduler:
    def __init__(self, folder):
        self.folder, self.file = folder, folder / "jobs.toml"
        self.state = State.of(self.file, None)
        self.process = None

    def write(self, text):
        self.file.write_text(text)
        self.jobs = load_jobs(self.file, check_command)

    @property
    def log(self):
        return (self.folder / "serve.log").read_text()

    def serve(self, *options, **popen):
        with (self.folder / "serve.log").open("w") as log:
            arguments = [*COMMAND, "schedule", "serve", self.file, *options]
            self.process = subprocess.Popen(arguments, stdout=log, stderr=log, **popen)
        eventually(lambda: self.process.poll() is not None or " serving " in self.log)
        assert " serving " in self.log, self.log

    def drain(self):
        self.serve("--until-idle")
        assert self.process.wait(240) == 0, self.log

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def start(self, job):
        return start_by_hand(self.jobs, self.state, job)

    def ask(self, question, *arguments):
        with self.state.client() as client:
            return question(client, *arguments)

    def run(self, run_id):
        return self.ask(history.find_run, run_id)

    def runs(self, job=None):
        return self.ask(history.recent_runs, 1000, job)

    def reaches(self, run_id, *states):
        eventually(lambda: self.run(run_id).state in (*states, *ENDED))
        run = self.run(run_id)
        assert run.state in states, self.log
        return run

    def has_sent_all(self):
        return not self.ask(history.undelivered)

    def assert_keeps_the_secret(self):
        assert SECRET not in self.log
        for path in self.state.folder.rglob("*"):
            assert path.is_dir() or SECRET.encode() not in path.read_bytes(), path


class BackendProcess:
    """`fleetdrill backend`, and devices that speak to it through a real broker."""

    def __init__(self, folder, address):
        self._folder, self._address = folder, address
        self.store_url = f"sqlite:///{folder}/fleet.db"
        self.start()

    def start(self):
        log = self._folder / "backend.log"
        options = "--broker", str(self._address), "--store", self.store_url
        with log.open("w") as file:
            self._process = subprocess.Popen(
                [*COMMAND, "backend", *options], stdout=file, stderr=file
            )
        eventually(lambda: self._process.poll() is not None or '"serving"' in log.read_text())
        assert self._process.poll() is None, log.read_text()

    def close(self):
        self._process.kill()
        self._process.wait()

    def send(self, stream, payloads_by_device):
        client = Client(CallbackAPIVersion.VERSION2)
        client.connect(self._address.host, self._address.port)
        for device, payload in payloads_by_device.items():
            message = client.publish(f"fleetdrill/{device}/{stream}", payload, qos=1)
            while not message.is_published():
                assert client.loop() == 0
        client.disconnect()

    def send_warm_reading(self, device, sample=0):
        """The excursion began with sample 0."""
        live = live_now(time.time(), sample=sample)
        live.celsius, live.out_since_ms = [12.0], {0: 0}
        self.send("live", {device: encode(live)})
