"""serve --check"""

import asyncio

from edgesift.cli import run
from tests.gateway.broker import Broker
from tests.gateway.deliveries.test_webhook import hook
from tests.gateway.peers import free_port
from tests.gateway.support import in_loop


@in_loop
async def test_a_check_names_each_fault_tells_no_secret_and_changes_nothing(tmp_path, model_file, capsys):
    config, state = tmp_path / "gateway.toml", tmp_path / "state"
    command = ["serve", "--check", f"--config={config}", f"--state={state}", "--listen=localhost:0"]
    with Broker(tmp_path) as broker:
        async with hook(405) as (sound, calls), hook(401) as (locked, _):
            config.write_text(
                f"""
                models.pets.path = "{model_file}"
                sources = [{{ name = "yard", kind = "mqtt", url = "{broker.url}", topic = "yard" }}]
                subscriptions.a = {{ classes = ["cat"], deliver = {{ kind = "webhook", url = "{sound}" }} }}
                subscriptions.b = {{ state = true, deliver = {{ kind = "mqtt", url = "{broker.url}" }} }}
                """
            )
            assert await asyncio.to_thread(run, command) == 0
            assert [line[:2] for line in capsys.readouterr().out.splitlines()] == ["ok"] * 8
            assert [(request.method, body) for request, body in calls] == [("HEAD", b"")]
            dead = f"mqtt://me:s3cret@[::1]:{free_port()}"
            config.write_text(
                f"""
                models = {{ pets.path = "{model_file}", gate.path = "gone.sift" }}
                sources = [{{ name = "yard", kind = "mqtt", url = "{dead}", topic = "a" }}]
                [subscriptions]
                a = {{ model = "pets", classes = ["owl"], deliver = {{ kind="webhook", url="{locked}" }} }}
                b = {{ model = "pets", classes = ["cat"], sources = ["porch"] }}
                """
            )
            assert await asyncio.to_thread(run, command) == 2
    out, err = capsys.readouterr()
    wrong = dict(line[6:].split(": ", 1) for line in out.splitlines() if line.startswith("WRONG"))
    causes = {
        "model gate": "gone.sift",
        "subscription a": "no class 'owl'",
        "subscription b": "no source 'porch'",
        "source yard": "Connection refused",
        "delivery a": "answered 401",
    }
    assert wrong.keys() == causes.keys() and all(causes[name] in wrong[name] for name in wrong)
    assert "s3cret" not in out + err and not state.exists()
