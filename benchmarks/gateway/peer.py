"""The same gateway as one would build it from FastAPI, Pillow, ONNX Runtime and SQLite, at its best.

It has uvloop and httptools, a process and a port for each core, no thread between a request and the network,
the quicker of float and int8, and many frames to a synced commit.
"""

import asyncio
import hmac
import io
import multiprocessing
import secrets
import socket
import sqlite3
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, Response
from onnxruntime import quantization
from PIL import Image

from benchmarks.gateway.harness import Server, state_folder
from edgesift.exchange.onnx_out import to_onnx
from edgesift.images.decode.workers import usable_cores
from edgesift.runtime.profiling.benchmark import race


def best_onnxruntime(model, pixels):
    """The name and the call of its quickest precision, from uint8 pixels to the last exit's logits."""
    whole = onnx.shape_inference.infer_shapes(to_onnx(model, len(model.stages) - 1, quantized=False, batch=1))
    # It quantises best if it gets the image normalised and channels first.
    start = next(node.input[0] for node in whole.graph.node if node.op_type in ("Conv", "Gemm"))
    extract = onnx.utils.Extractor(whole).extract_model
    normalise, network = session(extract(["pixels"], [start])), extract([start], ["logits"])
    inputs = [normalise(image[None]) for image in pixels]
    feeds = ({start: value} for value in inputs)
    with tempfile.TemporaryDirectory() as folder:
        original, prepared, quantized = (Path(folder, f"{step}.onnx") for step in range(3))
        onnx.save(network, original)
        quantization.quant_pre_process(original, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            quantized,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            per_channel=True,
            # Without VNNI, its full range of weights overflows and changes the labels.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        calls = {"float": session(network), "int8": session(onnx.load(quantized))}
    times = race({name: (call, inputs) for name, call in calls.items()}, seconds=0.2)
    best = min(times, key=times.get)
    return f"{best}, in {times[best]:.0f} µs", lambda image: calls[best](normalise(image[None]))


def session(network):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    run = onnxruntime.InferenceSession(network.SerializeToString(), options, ["CPUExecutionProvider"]).run
    name = network.graph.input[0].name
    return lambda value: run(None, {name: value})[0]


@contextmanager
def serving(model, network, wanted, draft):
    """With `draft`, Pillow is told to scale down while it decodes, as edgesift does."""
    token = secrets.token_hex(32)
    listeners = [socket.create_server(("::1", 0), family=socket.AF_INET6) for _ in range(usable_cores())]

    def serve(listener):
        app = application(model, network, wanted, draft, Database(path), token)
        config = uvicorn.Config(
            app, loop="uvloop", http="httptools", access_log=False, log_level="error", proxy_headers=False
        )
        uvicorn.Server(config).run([listener])

    with state_folder() as state:
        path = Path(state, "outbox.sqlite")
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(
                "PRAGMA journal_mode = WAL; CREATE TABLE frames (id TEXT UNIQUE, data BLOB)"
            )
        workers = [
            multiprocessing.get_context("fork").Process(target=serve, args=[each]) for each in listeners
        ]
        for worker in workers:
            worker.start()
        try:
            yield Server(
                [each.getsockname()[:2] for each in listeners], token, [each.pid for each in workers]
            )
        finally:
            for worker, listener in zip(workers, listeners, strict=True):
                worker.kill()
                worker.join()
                listener.close()


class Database:
    """Reads run on the loop. Writes that arrive during a commit share the next one."""

    def __init__(self, path):
        self.read = sqlite3.connect(path, timeout=30, isolation_level=None).execute
        self._writer = sqlite3.connect(path, timeout=30, isolation_level="IMMEDIATE", check_same_thread=False)
        self._writer.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST")
        self._thread, self._turn, self._batch = ThreadPoolExecutor(1), asyncio.Lock(), []

    async def write(self, statement, rows):
        batch = self._batch
        batch.append((statement, rows))
        async with self._turn:
            if batch is self._batch:
                self._batch = []
                await asyncio.get_running_loop().run_in_executor(self._thread, self._commit, batch)

    def _commit(self, batch):
        with self._writer:
            for statement, rows in batch:
                self._writer.executemany(statement, rows)


def application(model, network, wanted, draft, database, token):
    app, size = FastAPI(), (model.preprocessing.width, model.preprocessing.height)

    def check(request):
        if not hmac.compare_digest(request.headers.get("authorization", ""), f"Bearer {token}"):
            raise HTTPException(401)

    @app.post("/v1/frames")
    async def post_frame(request: Request, source: str):
        check(request)
        data = await request.body()
        image = Image.open(io.BytesIO(data))
        if draft:
            image.draft("RGB", size)
        image = image if image.mode == "RGB" else image.convert("RGB")
        label = model.classes[network(np.asarray(image.resize(size, Image.BILINEAR))).argmax()]
        frame_id, takers = secrets.token_hex(16), ["bench"] * (label == wanted)
        if takers:
            await database.write("INSERT INTO frames VALUES (?, ?)", [(frame_id, data)])
        return JSONResponse({"id": frame_id, "label": label, "forwarded_to": takers}, 202)

    @app.get("/v1/frames/{frame_id}")
    async def get_frame(request: Request, frame_id: str):
        check(request)
        return Response(database.read("SELECT data FROM frames WHERE id = ?", [frame_id]).fetchall()[0][0])

    @app.get("/v1/subscriptions/bench/frames")
    async def list_frames(request: Request):
        check(request)
        rows = database.read("SELECT id FROM frames ORDER BY rowid LIMIT 100")
        return JSONResponse({"frames": [{"id": frame_id, "label": wanted} for (frame_id,) in rows]})

    @app.post("/v1/subscriptions/bench/ack")
    async def acknowledge(request: Request):
        check(request)
        await database.write(
            "DELETE FROM frames WHERE id = ?", [[each] for each in (await request.json())["ids"]]
        )
        return JSONResponse({})

    return app
