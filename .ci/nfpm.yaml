# The Debian package. 'make dist' sets ARCH and VERSION.
name: twice
arch: ${ARCH}
version: ${VERSION}
section: net
priority: optional
maintainer: The Twice authors
license: BSD-2-Clause
description: |
  measure how fast a router, firewall or kernel forwards packets
  Twice says whether a change made forwarding faster, and why. Every number
  comes with its uncertainty and with what limited it.
recommends: [nftables]
suggests: [openssh-client, iperf3, qemu-system-x86, busybox-static]
contents:
  - { src: "dist/twice-linux-${ARCH}", dst: /usr/bin/twice, expand: true }
  - { src: dist/man/*.1, dst: /usr/share/man/man1/ }
  - { src: dist/completions/twice.bash, dst: /usr/share/bash-completion/completions/twice }
  - { src: dist/completions/_twice, dst: /usr/share/zsh/vendor-completions/_twice }
  - { src: dist/completions/twice.fish, dst: /usr/share/fish/vendor_completions.d/twice.fish }
  - { src: dist/schema, dst: /usr/share/twice/schema, type: tree }
  - { src: docs, dst: /usr/share/doc/twice/docs, type: tree }
  - { src: examples, dst: /usr/share/doc/twice/examples, type: tree }
  - { src: README.md, dst: /usr/share/doc/twice/README.md }
  - { src: LICENSE, dst: /usr/share/doc/twice/copyright }
