threshold: 2
secret_keys: [door]
