# Sends everything to `otr serve`, through a persistent queue, and to a vendor without the content that otr recorded.
extensions:
  file_storage:
    directory: ${env:OTR_QUEUE:-./otr-queue}
    create_directory: true
    directory_permissions: "0700" # The queue contains prompts.
    fsync: true
    compaction: # Reclaim disk space once a backlog has drained.
      on_rebound: true
      directory: ${env:OTR_QUEUE:-./otr-queue}

receivers:
  otlp:
    # Recorded prompts and bodies can exceed the default limits. These match those of `otr serve`.
    protocols:
      grpc:
        endpoint: ${env:OTR_LISTEN_GRPC:-localhost:4317}
        max_recv_msg_size_mib: 64
      http:
        endpoint: ${env:OTR_LISTEN_HTTP:-localhost:4318}
        max_request_body_size: 67108864

processors:
  filter/without_copies: # The original of a provisional copy follows.
    trace_conditions:
      - span.attributes["agent_replay.provisional"] == true
  transform/without_payloads:
    error_mode: propagate # Drop data that could not be scrubbed.
    trace_statements:
      # Other instrumentations' spans and log records pass through unchanged, except for otr's attributes.
      - statements:
          - delete_matching_keys(span.attributes, "^agent_replay[.]") where span.attributes["agent_replay.role"] == nil
      # otr's own spans keep only allowlisted attributes, so one that a later version adds is not sent.
      - conditions:
          - span.attributes["agent_replay.role"] != nil
        statements:
          - set(span.status.message, "") # It quotes the exception.
          - >-
            keep_matching_keys(span.attributes, "^(agent_replay[.](outcome|step[.](index|kind)|prompt_hash|tools_hash|weights_digest)|gen_ai[.](operation[.]name|provider[.]name|agent[.](name|version)|conversation[.]id|data_source[.]id|output[.]type|tool[.](name|call[.]id)|request[.](model|max_tokens|temperature|top_p|top_k|seed|stream)|response[.](id|model|finish_reasons)|usage[.].*)|db[.](system|operation)[.]name|http[.](request[.]method|response[.]status_code)|server[.](address|port)|mcp[.]method[.]name|error[.]type)$$")
    log_statements:
      - statements:
          - delete_matching_keys(log.attributes, "^agent_replay[.]")

exporters:
  otlp_http/otr:
    endpoint: ${env:OTR_SERVE_URL:-http://localhost:14318}
    headers:
      Authorization: "Bearer ${env:OTR_TOKEN:-none}"
    tls:
      ca_file: ${env:OTR_TLS_CA:-}
    compression: zstd
    retry_on_failure:
      initial_interval: 1s
      max_elapsed_time: 0 # Retry forever. The default drops a request after five minutes.
    # No batching: the batcher drops a span that is larger than its maximum size.
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: ${env:OTR_QUEUE_BYTES:-4294967296}
      # A full queue rejects requests. Blocking instead would also stall the vendor's pipeline.
  otlp_http/vendor:
    endpoint: ${env:VENDOR_URL:-http://localhost:24318}
    headers:
      - name: ${env:VENDOR_HEADER:-Authorization}
        value: ${env:VENDOR_KEY:-none}

service:
  extensions: [file_storage]
  pipelines:
    traces/otr:
      receivers: [otlp]
      exporters: [otlp_http/otr]
    logs/otr: # Some instrumentations send prompts as log records.
      receivers: [otlp]
      exporters: [otlp_http/otr]
    traces/vendor:
      receivers: [otlp]
      processors: [filter/without_copies, transform/without_payloads]
      exporters: [otlp_http/vendor]
    logs/vendor:
      receivers: [otlp]
      processors: [transform/without_payloads]
      exporters: [otlp_http/vendor]
    metrics/vendor: # otr stores no metrics.
      receivers: [otlp]
      exporters: [otlp_http/vendor]
