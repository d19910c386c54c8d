global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - rules.yml

scrape_configs:
  - job_name: fraudstream
    # Docker's DNS resolves a service name to the address of each replica.
    dns_sd_configs:
      - names: [scorer]
        type: A
        port: 8000
        refresh_interval: 5s
  - job_name: fraudstream-feedback
    dns_sd_configs:
      - names: [feedback]
        type: A
        port: 8000
        refresh_interval: 5s
