"""A Node agent's traffic that is not recorded."""

import pytest


@pytest.mark.slow
def test_other_clients_are_named_and_refused(node, server_log):
    node.write(
        "node_modules/driver/index.js",
        'exports.connect = (port) => require("tls").connect(port, "127.0.0.1");',
    )
    node.agent("""
        import dgram from "node:dgram";
        import { once } from "node:events";
        import http from "node:http";
        import http2 from "node:http2";
        import net from "node:net";
        import driver from "driver";
        import { attempt, PLAIN, SECURE } from "./attempts.mjs";

        const use = (socket) => once(socket, "connect").then(() => void socket.destroy());
        const port = (url) => Number(new URL(url).port);
        await attempt("raw", () => use(net.connect(port(PLAIN), "127.0.0.1")));
        await attempt("driver", () => use(driver.connect(port(SECURE))));
        await attempt("http2", () => use(http2.connect(PLAIN)));
        await attempt("own connection", async () => {
          const [response] = await once(http.get(PLAIN, { createConnection: net.connect }), "response");
          response.destroy();
        });
        await once(new WebSocket(PLAIN.replace("http", "ws")), "error");
        const udp = dgram.createSocket("udp4");
        await once(udp.bind(0, "127.0.0.1"), "listening").catch(() => {});
        await new Promise((resolve) => udp.send("hello", udp.address().port, "127.0.0.1", resolve));
        udp.close();
        await ask("Hello");
    """)
    clients = "a raw socket", "driver", "node:http2", "node:http with createConnection", "WebSocket", "node:dgram"

    recorded = node.record()
    requests = server_log()
    replayed = node.replay(status=3)

    assert "threw" not in recorded.stdout
    assert replayed.stdout.count("EACCES") == 4
    assert server_log() == requests
    for client in clients:
        assert f"{client} is not recorded" in recorded.stderr
        assert {"kind": "network", "target": client} in replayed.report["blocked"]


def test_telemetry_and_the_agents_own_server_are_left_out(node, server_log):
    node.write(
        "node_modules/@opentelemetry/otlp-exporter-base/index.js",
        """
        exports.send = (url) => Promise.allSettled([
          fetch(url),
          require("events").once(require("http").get(url, (response) => response.resume()), "close"),
        ]);
        """,
    )
    node.agent("""
        import { once } from "node:events";
        import net from "node:net";
        import { text } from "node:stream/consumers";
        import exporter from "@opentelemetry/otlp-exporter-base";

        const server = net.createServer((socket) => socket.end("own")).listen(0, "127.0.0.1");
        await once(server, "listening");
        console.log(await text(net.connect(server.address().port, "127.0.0.1")), await ask("Hello"));
        server.close();
        await exporter.send(`${process.env.PLAIN}/v1/traces`);
    """)

    assert "1 of 1 steps matched" in node.round_trip().stderr
    assert server_log() == [{"path": "/v1/traces", "traceparents": []}] * 2
