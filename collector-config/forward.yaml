# Takes OTLP from agents and forwards it to `otr serve`, through a queue on disk.
extensions:
  file_storage:
    directory: ${env:OTR_QUEUE:-./otr-queue}
    create_directory: true
    directory_permissions: "0700" # The queue holds prompts.
    fsync: true
    compaction: # Give the disk back once a backlog has drained.
      on_rebound: true
      directory: ${env:OTR_QUEUE:-./otr-queue}

receivers:
  otlp:
    # Recorded prompts and bodies can pass the default limits. These match those of `otr serve`.
    protocols:
      grpc:
        endpoint: ${env:OTR_LISTEN_GRPC:-localhost:4317}
        max_recv_msg_size_mib: 64
      http:
        endpoint: ${env:OTR_LISTEN_HTTP:-localhost:4318}
        max_request_body_size: 67108864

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
      max_elapsed_time: 0 # Never give up. The default drops a request after five minutes.
    # No batching: the batcher drops a span that is larger than its maximum size.
    sending_queue:
      storage: file_storage
      sizer: bytes
      queue_size: ${env:OTR_QUEUE_BYTES:-4294967296}
      block_on_overflow: true # Slow the senders down when the queue is full, rather than refuse them.

service:
  extensions: [file_storage]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [otlp_http/otr]
    logs: # Some instrumentations send prompts as log records.
      receivers: [otlp]
      exporters: [otlp_http/otr]
