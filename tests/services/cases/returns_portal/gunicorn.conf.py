wsgi_app = "portal.wsgi:application"
workers = 2
worker_class = "gthread"
threads = 4
# The load balancer keeps each visitor on one connection, and so on the worker that has their chat.
keepalive = 75
graceful_timeout = 10
accesslog = "-"
access_log_format = '%(p)s "%(r)s" %(s)s %(M)sms'
