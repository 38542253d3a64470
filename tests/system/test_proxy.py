"""The proxy, between the real curl and real vats."""

import json

import trio
from support.proxied import WORLD, Internet, proxied, rest_of
from support.web_apis import KEY, stored_text
from support.web_server import WebServer, answer

from fence.owner.proxying import lent_api, lent_hosts

BASE = "https://api.example.com/v1"


async def test_curl_is_governed_and_cut_off_while_there_is_no_governor(world, owner, tmp_path):
    flags = "--query", f"key={KEY}", "--pass-header", "api-version"
    world.fence("new", "http", "api", BASE, *flags)
    world.fence("new", "net", "internet")
    world.fence("lend", "api", "-r", 'arg("body.model", equals=small)', "--as", "model")
    world.fence("lend", "internet", "-r", 'host("api.example.com:22")', "--as", "ssh")
    model, ssh = map(world.home.keyring.get, ("model", "ssh"))
    apis = [await lent_api(owner, "model", model, await owner.describe(model))]
    hosts = lent_hosts(owner, ssh, await owner.describe(ssh))
    with WebServer(WORLD.context("api.example.com")) as server, WebServer() as silent:
        internet = Internet(tmp_path, {443: server.port, 22: silent.port})
        async with proxied(internet, apis, hosts) as inside:
            (trusted := tmp_path / "inside.pem").write_bytes(inside.proxy.certificates)
            variables = {
                name: value.replace(":3128", f":{inside.ports[3128]}")
                for name, value in inside.proxy.variables(str(trusted)).items()
            }

            async def curl(model):
                command = [
                    "curl",
                    "-sS",
                    BASE,
                    "-H",
                    "Api-Version: 2",
                    "-d",
                    f'{{"model": "{model}"}}',
                ]
                done = await trio.run_process(command, env=variables, capture_stdout=True)
                return json.loads(done.stdout)

            server.script(usual=lambda heard: answer([heard.target, heard.headers["api-version"]]))
            assert (await curl("large"))["guard"] == "arg" and not server.heard
            target, version = await curl("small")
            assert target.startswith("/v1?key={secret:") and version == "2"

            tunnel = await inside.tunnel("api.example.com:22")
            await trio.to_thread.run_sync(world.restart, "governor")
            assert await rest_of(tunnel) == b""
            while isinstance(said := await curl("small"), dict):
                assert said["source"] == "world"
            await inside.tunnel("api.example.com:22")
    assert "Zq81" in server.targets[-1] and "Zq81" not in stored_text(world)
