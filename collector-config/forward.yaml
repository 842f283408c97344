# Takes OTLP from agents and forwards it to `otr serve`, through a queue on disk.
extensions:
  file_storage:
    directory: ${env:OTR_QUEUE:-/var/lib/otelcol/otr-queue}
    create_directory: true
    fsync: true

receivers:
  otlp:
    # Recorded prompts and bodies can pass the default limits. These match those of `otr serve`.
    protocols:
      grpc:
        endpoint: localhost:4317
        max_recv_msg_size_mib: 64
      http:
        endpoint: localhost:4318
        max_request_body_size: 67108864

exporters:
  otlp_http/otr:
    endpoint: ${env:OTR_SERVE_URL:-http://localhost:14318}
    headers:
      Authorization: "Bearer ${env:OTR_TOKEN:-none}"
    retry_on_failure:
      max_elapsed_time: 0 # Never give up. The default drops a request after five minutes.
    # No batching: the batcher drops a span that is larger than its maximum size.
    sending_queue:
      storage: file_storage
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
