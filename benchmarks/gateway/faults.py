"""Whether kill -9, a full disk, a dropped link or a broker's restart loses or alters an accepted frame.

python -m benchmarks.gateway.faults MODEL.sift PHOTO

Every frame is PHOTO with random bytes after its end, and all are wanted. Senders repeat a frame, with its
key, until it is accepted. A second table accounts for every frame under a slow link, a refusing far end,
wrong clocks, a forgotten subscriber and a damaged outbox. It needs unshare, ip, ss, tc and mosquitto.
"""

import argparse
import asyncio
import hashlib
import multiprocessing
import os
import random
import subprocess
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from paho.mqtt.client import Client as MqttClient
from paho.mqtt.enums import CallbackAPIVersion

import edgesift
from benchmarks.gateway import accounts
from benchmarks.gateway.harness import in_private_namespaces, shell, state_folder
from edgesift.cli.output import print_table
from edgesift.gateway import Client, UnavailableError, serving
from edgesift.gateway.daemon import new_loop, run_until_stopped

ADDRESS, BROKER_PORT = "[::1]:8600", 1883


class Trial:
    """A gateway in a process of its own, forked so that a restart need not compile the model again."""

    def __init__(self, classifier, photo, state, **settings):
        self._classifier, self._photo, self._state = classifier, photo, state
        self._settings = settings | {
            "subscriptions": {"all": {"classes": classifier.classes, "speed": "fast"}}
        }
        self.accepted, self.received, self.refusals = set(), defaultdict(set), 0
        """The hashes of the frames accepted, and for each hash received, its ids."""
        self._unanswered = {}

    @contextmanager
    def running(self):
        async def serve():
            async with serving(self._classifier, ADDRESS, self._state, **self._settings):
                ready.set()
                await asyncio.Event().wait()

        fork = multiprocessing.get_context("fork")
        ready, process = fork.Event(), fork.Process(target=lambda: run_until_stopped(serve(), new_loop))
        process.start()
        try:
            assert ready.wait(60), "the gateway did not start"
            yield process
        finally:
            process.kill()
            process.join()

    def new_frame(self):
        return self._photo + os.urandom(random.choice([100, 5000, 5000, 300_000]))

    def load(self, fault, senders=8, collects=True):
        """Send and collect until the coroutine `fault` ends."""

        async def main():
            async with self._client() as client:
                workers = [self._send(client, number) for number in range(senders)]
                tasks = [
                    asyncio.create_task(each)
                    for each in workers + [self._collect(client) for _ in range(collects)]
                ]
                await fault
                assert not any(task.done() and task.result() for task in tasks)
                for task in tasks:
                    task.cancel()

        asyncio.run(main())

    def result(self):
        """Take in the last frames, and count: the columns of the table in `main`."""

        async def finish():
            async with self._client() as client:
                while await self._collect_page(client, wait=1):
                    pass
                for number in list(self._unanswered):
                    await self._send_one(client, number)
                while await self._collect_page(client, wait=0):
                    pass

        asyncio.run(finish())
        doubled = sum(len(ids) > 1 for ids in self.received.values())
        counts = self.accepted, self.accepted - self.received.keys(), self.received.keys() - self.accepted
        return [f"{count:,}" for count in (*map(len, counts), doubled, self.refusals)]

    def _client(self):
        return Client(ADDRESS, (self._state / "token").read_text().strip())

    async def _send(self, client, number):
        while True:
            try:
                await self._send_one(client, number)
            except UnavailableError:
                self.refusals += 1
                await asyncio.sleep(0.05)

    async def _send_one(self, client, number):
        frame = self._unanswered[number] = self._unanswered.get(number) or self.new_frame()
        await client.send(frame, key=str(number))
        self.accepted.add(digest(self._unanswered.pop(number)))

    async def _collect(self, client):
        while True:
            try:
                await self._collect_page(client, wait=1)
            except UnavailableError:
                await asyncio.sleep(0.05)

    async def _collect_page(self, client, wait):
        ids = [frame.id for frame in await client.frames("all", 20, wait)]
        for frame_id, data in zip(ids, await asyncio.gather(*map(client.fetch, ids)), strict=True):
            self.received[digest(data)].add(frame_id)
        return await client.acknowledge("all", ids)


def digest(frame):
    return hashlib.sha256(frame).digest()


def kills(make_trial, folder, count):
    async def kill(process):
        await asyncio.sleep(random.uniform(0.02, 0.3))
        process.kill()

    trial = make_trial(folder)
    for _ in range(count):
        with trial.running() as process:
            trial.load(kill(process))
    with trial.running():
        return trial.result()


def full_disks(make_trial, folder, count):
    async def until_refused(before):
        while trial.refusals < before + 16:
            await asyncio.sleep(0.01)

    shell(f"mount -t tmpfs -o size=48m small {folder}")
    try:
        trial = make_trial(folder)
        for _ in range(count):
            with trial.running():
                trial.load(until_refused(trial.refusals), collects=False)
            with trial.running():
                result = trial.result()
        return result
    finally:
        shell(f"umount {folder}")


def dropped_links(make_trial, folder, count):
    """The link goes down, and comes back with its connections gone, as when a router restarts."""

    async def drop():
        for _ in range(count):
            await asyncio.sleep(random.uniform(0.05, 0.3))
            shell("ip link set lo down")
            await asyncio.sleep(0.2)
            subprocess.run(["ss", "--tcp", "--kill", "dport", "=", "8600"], check=True, capture_output=True)
            shell("ip link set lo up")

    trial = make_trial(folder)
    with trial.running():
        trial.load(drop())
        return trial.result()


def broker_restarts(make_trial, folder, count):
    """Here a frame counts as accepted once the broker has acknowledged it to the camera."""
    config, camera = folder / "mosquitto.conf", MqttClient(CallbackAPIVersion.VERSION2)
    lines = (
        f"listener {BROKER_PORT} ::1",
        "allow_anonymous true",
        "user root",
        "log_dest none",
        "max_queued_messages 0",
    )
    config.write_text("\n".join((*lines, "persistence true", f"persistence_location {folder}/")))
    source = {"kind": "mqtt", "name": "field", "url": f"mqtt://[::1]:{BROKER_PORT}", "topic": "camera"}
    trial = make_trial(folder / "state", sources=[source])

    @contextmanager
    def broker():
        with subprocess.Popen(["mosquitto", "-c", config], stderr=subprocess.DEVNULL) as process:
            try:
                # Time for the gateway to try again and, the first time, to subscribe.
                time.sleep(2)
                yield
            finally:
                process.terminate()

    with trial.running():
        for _ in range(count):
            with broker():
                camera.connect("::1", BROKER_PORT)
                camera.loop_start()
                for frame in (trial.new_frame() for _ in range(100)):
                    camera.publish("camera", frame, qos=1).wait_for_publish()
                    trial.accepted.add(digest(frame))
                camera.disconnect()
                camera.loop_stop()
        with broker():
            trial.load(asyncio.sleep(5), senders=0)
            return trial.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--others", type=int, default=5, help="how many of each other fault")
    options = parser.parse_args()
    in_private_namespaces()
    random.seed(0)
    classifier, photo, rows = edgesift.load(options.model), options.photo.read_bytes(), []
    for fault in kills, full_disks, dropped_links, broker_restarts:
        count = options.kills if fault is kills else options.others
        with state_folder() as folder:
            figures = fault(
                lambda state, **more: Trial(classifier, photo, state, **more), Path(folder).absolute(), count
            )
        rows.append((f"{count} {fault.__name__.replace('_', ' ')}", *figures))
    print_table(
        ("fault", "accepted", "lost or altered", "unknown", "under two ids", "tries refused or cut"), rows
    )
    rows = []
    for fault in accounts.FAULTS:
        with state_folder() as folder:
            rows.append(accounts.account(fault, classifier, photo, Path(folder).absolute()))
    print()
    print_table(("fault", "wanted", "delivered", "kept or counted", "lost uncounted"), rows)


if __name__ == "__main__":
    main()
