"""Real servers on loopback. `make test` installs them; one that is missing fails its tests."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

import yaml
from botocore.exceptions import BotoCoreError, ClientError

from srda.local.java import find_java, free_port
from tests import install_tools
from tests.install_tools import TOOLS
from tests.support import ROOT, running, wait_for

S3_KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "tester-secret"}
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
_FLINK = yaml.safe_load((ROOT / "infra/flink/config.yaml").read_text())
_ENDLESS = """
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

class Endless {
    public static void main(String[] args) throws Exception {
        var flink = StreamExecutionEnvironment.createRemoteEnvironment(
            args[0], Integer.parseInt(args[1]));
        flink.fromSequence(0, Long.MAX_VALUE).sinkTo(new DiscardingSink<>());
        System.out.println(flink.executeAsync(args[2]).getJobID());
        System.exit(0);
    }
}
"""
# In place of Beam's runner, under its name. It reads the jar as that does, and translates nothing.
_STAND_IN = """
package org.apache.beam.runners.flink;

import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.*;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

public class FlinkPipelineRunner {
    static JsonNode read(String name) throws Exception {
        var loader = FlinkPipelineRunner.class.getClassLoader();
        return new ObjectMapper().readTree(loader.getResourceAsStream("BEAM-PIPELINE/" + name));
    }

    public static void main(String[] args) throws Exception {
        var folder = read("pipeline-manifest.json").get("defaultJobName").asText();
        read(folder + "/pipeline.json").required("components");
        var options = read(folder + "/pipeline-options.json");
        var fail = options.path("beam:option:fail:v1").asText();
        if (fail.equals("early")) throw new IllegalStateException("cannot translate");
        var flink = StreamExecutionEnvironment.getExecutionEnvironment(
            org.apache.flink.configuration.Configuration.fromMap(
                java.util.Map.of("restart-strategy.type", "none")));
        flink.setParallelism(options.get("beam:option:parallelism:v1").asInt());
        flink.fromSequence(0, Long.MAX_VALUE).filter(number -> {
            if (fail.equals("late")) throw new IllegalStateException("SrdaError: it is damaged");
            Thread.sleep(100);
            return true;
        }).sinkTo(new DiscardingSink<>());
        flink.execute(options.get("beam:option:job_name:v1").asText());
    }
}
"""


def tool(name):
    found = [*TOOLS.glob(f"go/{name}"), *TOOLS.glob(f"conda/bin/{name}")]
    assert found, f"{name} is not installed; run `make test`"
    return found[0]


def browser():
    found = install_tools.find_browser()
    assert found, "Chromium is not installed; run `make test`"
    return found


def console_producer(url, lines, *settings):
    """Send each line through Kafka's own kafka-console-producer.sh, with these reader settings."""
    address, _, topic = url.removeprefix("kafka://").partition("/")
    command = [find_java(), "-cp", os.pathsep.join(map(str, install_tools.kafka()))]
    command += ["org.apache.kafka.tools.ConsoleProducer", "--bootstrap-server", address]
    command += [
        "--topic",
        topic,
        *(part for each in settings for part in ("--reader-property", each)),
    ]
    subprocess.run(command, input="\n".join(lines).encode(), check=True)


def listening(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return not probe.connect_ex((host, port))


def prism_command(port):
    return [str(tool("prism")), "-serve_http=false", "-job_port", str(port)]


@contextmanager
def prism_server():
    """Beam's own portable runner. Gives its job endpoint."""
    with running(*prism_command(port := free_port()), **QUIET):
        wait_for(lambda: listening(port))
        yield f"127.0.0.1:{port}"


@contextmanager
def s3_server(folder, host="127.0.0.1"):
    """SeaweedFS. Gives its endpoint."""
    ports = {part: free_port() for part in ("master", "volume", "filer", "s3")}
    flags = [f"-{part}.port={port}" for part, port in ports.items()]
    flags += [f"-{part}.port.grpc={free_port()}" for part in ports]
    flags += [f"-ip={host}", f"-ip.bind={host}", f"-dir={folder}", "-s3", "-volume.max=100"]
    flags += ["-master.volumeSizeLimitMB=64", "-master.telemetry=false", "-s3.port.iceberg=0"]
    with running(tool("weed"), "server", *flags, cwd=folder, env=S3_KEYS, **QUIET) as process:
        wait_for(lambda: listening(ports["s3"], host))
        yield f"http://{host}:{ports['s3']}"
        process.kill()  # a clean stop takes it ten seconds


def has_bucket(client):
    """Make the bucket `models`. False while the server is not yet ready to."""
    with suppress(ClientError, BotoCoreError):
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket="models")
        return client.put_object(Bucket="models", Key="ready", Body=b"yes")


@contextmanager
def flink_cluster(folder, slots=1):
    """A JobManager and a TaskManager on infra/flink/config.yaml. Gives the master's address."""
    java, config = _flink_java(), _FLINK | {"io.tmp.dirs": str(folder)}
    config |= {"rest.port": free_port(), "jobmanager.rpc.port": free_port()}
    config |= {"taskmanager.numberOfTaskSlots": slots, "web.tmpdir": str(folder)}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    # Flink's start script, which its jars come without, works these out from the process size.
    sizes = {"task.heap": "512m", "managed": "16m"}
    sizes |= {"framework.heap": "128m", "framework.off-heap": "128m", "jvm-metaspace": "256m"}
    sizes = {f"memory.{part}.size": size for part, size in sizes.items()} | {"cpu.cores": 1}
    sizes |= {f"memory.{a}.{b}": "64m" for a in ("network", "jvm-overhead") for b in ("min", "max")}
    sizes = [part for key, size in sizes.items() for part in ("-D", f"taskmanager.{key}={size}")]
    manager = "org.apache.flink.runtime.entrypoint.StandaloneSessionClusterEntrypoint"
    worker = "org.apache.flink.runtime.taskexecutor.TaskManagerRunner"
    with (
        running(*java, manager, "--configDir", folder, **QUIET),
        running(*java, worker, "--configDir", folder, *sizes, **QUIET),
    ):
        wait_for(lambda: listening(config["rest.port"]))
        yield f"127.0.0.1:{config['rest.port']}"


def start_endless_flink_job(master, name, folder):
    """A job of Flink's own, with no Beam in it, for a test to cancel. Gives its id."""
    (source := folder / "Endless.java").write_text(_ENDLESS)
    command = [*_flink_java(), source, *master.split(":"), name]
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).split()[-1]


def stand_in_runner_jar(folder):
    """A jar that starts an endless job of Flink's own, with the name and parallelism asked for."""
    (source := folder / "FlinkPipelineRunner.java").write_text(_STAND_IN)
    java, *_, jars = _flink_java()
    compiler = [java, "-m", "jdk.compiler/com.sun.tools.javac.Main", "-proc:none"]
    subprocess.run([*compiler, "-cp", jars, "-d", folder / "classes", source], check=True)
    return shutil.make_archive(folder / "runner", "zip", folder / "classes")


def _flink_java():
    jars = install_tools.flink()
    return [find_java(), *_FLINK["env.java.opts.all"].split(), "-cp", ":".join(map(str, jars))]
