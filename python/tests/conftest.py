import os
import sys

import pytest


@pytest.fixture(scope="session")
def spark():
    """Two executors, each in a process of its own, on loopback. A task may fail once."""
    import pyspark
    from pyspark.sql import SparkSession

    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_HOSTNAME="localhost",
        SPARK_HOME=pyspark.__path__[0],
        PYSPARK_PYTHON=sys.executable,
        # These JVMs are too short-lived for their optimising compiler to pay.
        JAVA_TOOL_OPTIONS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    )
    settings = {"spark.ui.enabled": "false", "spark.task.maxFailures": "2"}
    session = (
        SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    )
    yield session
    session.stop()
