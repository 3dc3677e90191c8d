"""The methods that neither store nor return an item."""

# They return numbers, the server's own words, the client's settings or a child, which is wrapped by itself.
NO_CONTENT = """
    __str__ aclose auth bgrewriteaof bgsave bitcount bitfield bitop bitpos client client_id close copy dbsize
    decr decrby delete discard exists expire expireat expiretime flushall flushdb from_pool from_url
    get_connection_kwargs get_encoder get_retry getbit hdel hexists hexpire hexpireat hexpiretime hincrby
    hincrbyfloat hlen hpersist hpexpire hpexpireat hpexpiretime hpttl hstrlen httl incr incrby incrbyfloat
    initialize keyspace_notifications lastsave llen load_external_module load_scripts lock ltrim memory_usage
    monitor move multi persist pexpire pexpireat pexpiretime pfcount pfmerge ping pipeline pttl pubsub quit
    rename renamenx reset save scard script_exists script_flush script_kill sdiffstore select
    set_response_callback set_retry setbit sintercard sinterstore strlen sunionstore swapdb time touch ttl
    unlink unwatch wait waitaof watch xack xdel xgroup_create xgroup_createconsumer xgroup_delconsumer
    xgroup_destroy xgroup_setid xlen xtrim zcard zcount zdiffstore zintercard zinterstore zlexcount
    zrangestore zremrangebylex zremrangebyrank zremrangebyscore zunionstore
    determine_slot disconnect_connection_pools get_default_node get_keyless_target_node get_node
    get_node_from_key get_nodes get_nodes_from_slot get_primaries get_random_node get_random_primary_node
    get_random_primary_or_all_nodes get_redis_connection get_replicas get_special_nodes keyslot on_connect
    replace_default_node set_default_node
"""

# Any text that they return is unknown: part of a value, or a name or a log that another client can fill.
UNDESCRIBED = """
    acl_cat acl_deluser acl_dryrun acl_genpass acl_getuser acl_help acl_list acl_load acl_log acl_log_reset
    acl_save acl_setuser acl_users acl_whoami annotate_exception arcount ardel ardelrange arget argetrange
    argrep arinfo arlastitems arlen armget arnext arop arscan arseek backup_abort backup_cleanup backup_list
    backup_seal backup_start backup_status bitfield_ro bitrangeintarray bless_clear bless_get bless_scan
    bless_scan_iter bless_set blmovem bzmove client_getname client_getredir client_info client_kill
    client_kill_filter client_list client_list_iter client_no_evict client_no_touch client_pause client_reply
    client_setinfo client_setname client_tracking client_tracking_off client_tracking_on client_trackinginfo
    client_unblock client_unpause cluster cluster_addslots cluster_addslotsrange cluster_bumpepoch
    cluster_count_failure_report cluster_countkeysinslot cluster_delslots cluster_delslotsrange
    cluster_failover cluster_flushslots cluster_get_keys_in_slot cluster_info cluster_keyslot cluster_links
    cluster_meet cluster_myid cluster_myshardid cluster_nodes cluster_replicas cluster_replicate cluster_reset
    cluster_save_config cluster_set_config_epoch cluster_setslot cluster_setslot_stable cluster_shards
    cluster_slots command command_count command_docs command_getkeys command_getkeysandflags command_info
    command_list config config_get config_resetstat config_rewrite config_set debug_object debug_segfault
    digest digest_local dump failover function_delete function_dump function_flush function_kill function_list
    function_load function_restore function_stats geodist geohash geopos georadius georadiusbymember geosearch
    geosearchstore get_cache getrange hello himport_discard himport_discard_all himport_discard_all_internal
    himport_discard_internal himport_prepare himport_prepare_internal hotkeys_get hotkeys_reset hotkeys_start
    hotkeys_stop increx info latency_doctor latency_graph latency_histogram latency_history latency_latest
    latency_reset lcs lmovem lolwut memory_doctor memory_help memory_malloc_stats memory_purge memory_stats
    migrate module_list module_load module_loadex module_unload object parse_response psync pubsub_channels
    pubsub_numpat pubsub_numsub pubsub_shardchannels pubsub_shardnumsub raise_first_error readonly readwrite
    replicaof restore role script script_debug script_load_for_pipeline sdiffcard send_cluster_commands
    sentinel sentinel_ckquorum sentinel_failover sentinel_flushconfig sentinel_get_master_addr_by_name
    sentinel_master sentinel_masters sentinel_monitor sentinel_remove sentinel_reset sentinel_sentinels
    sentinel_set sentinel_slaves sexpire sexpireat sexpiretime shutdown slaveof slowlog slowlog_get
    slowlog_len slowlog_reset sort sort_ro spersist spexpire spexpireat spexpiretime spttl stralgo sttl substr
    sunioncard sync xackdel xcfgset xdelex xinfo_consumers xinfo_groups xinfo_stream xnack xpending
    xpending_range zmove
"""

MODULES = "bf cf cms ft json tdigest topk ts vset"

SETTINGS = """
    command_stack commands_parser connection connection_kwargs connection_pool encoder nodes_manager
    response_callbacks retry scripts shard_hint
"""
