# A small node for development. `services` appends its addresses and ports.
cluster_name: platform
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: SimpleSnitch
num_tokens: 1
auto_bootstrap: false
auto_snapshot: false
commitlog_sync: periodic
commitlog_sync_period: 10000ms
# As in Cassandra's own settings for new clusters. A read from the middle of a partition scans up to this much first.
column_index_size: 4KiB
