"""A Hive metastore on loopback, from Spark's own jars.

python metastore.py PORT STATEMENT...
"""

import sys

from pyspark.sql import SparkSession

port, *statements = sys.argv[1:]
settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}
spark = SparkSession.builder.master("local[1]").config(map=settings).enableHiveSupport().getOrCreate()
for statement in statements:
    spark.sql(statement)

# Hive's own launcher would listen on every address.
java = spark._jvm
hive, thrift = java.org.apache.hadoop.hive, java.org.apache.thrift
conf = hive.conf.HiveConf()
conf.set("hive.metastore.schema.verification", "false")
handler = hive.metastore.RetryingHMSHandler.getProxy(
    conf, hive.metastore.HiveMetaStore.HMSHandler("test", conf, False), False
)
listener = thrift.transport.TServerSocket(java.java.net.InetSocketAddress("127.0.0.1", int(port)))
options = thrift.server.TThreadPoolServer.Args(listener).processor(hive.metastore.TSetIpAddressProcessor(handler))
thrift.server.TThreadPoolServer(options).serve()
