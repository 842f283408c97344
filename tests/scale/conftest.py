import os
import sys
from pathlib import Path

import pytest

from tests.collector.conftest import collector as collector
from tests.support.buckets import seaweedfs
from tests.support.programs import need


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def bucket(s3, project):
    """The URL of a new store, which is the project's too."""
    project.env |= s3.env | {"OTR_STORE": s3.new_store()}
    return project.env["OTR_STORE"]


@pytest.fixture(scope="session")
def spark(tmp_path_factory, s3):
    """Real PySpark on loopback, with two executors in processes of their own. They inherit the settings of `s3`."""
    need("java", "Spark")
    import pyspark

    scratch = tmp_path_factory.mktemp("spark")
    quick_start = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.default.parallelism": 2,
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.files.ignoreMissingFiles": "true",
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.local.dir": str(scratch),
        "spark.driver.extraJavaOptions": quick_start,
        "spark.executor.extraJavaOptions": quick_start,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_HOSTNAME", "127.0.0.1")
        patch.setenv("SPARK_HOME", pyspark.__path__[0])
        patch.setenv("SPARK_SCALA_VERSION", "2.13")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        with (
            pyspark.sql.SparkSession.builder.master("local-cluster[2,1,1024]")
            .config(map=settings)
            .getOrCreate() as session
        ):
            yield session
