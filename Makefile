export CGO_ENABLED := 0
export GOFLAGS := $(GOFLAGS) -trimpath

RELEASE := $(shell sed -n 's/^var Version = "\(.*\)"/\1/p' internal/base/version/version.go)
COMMIT := $(shell git rev-parse --short HEAD 2>/dev/null)
VERSION := $(RELEASE)$(if $(COMMIT),+$(COMMIT))
LDFLAGS := -s -w -X twice/internal/base/version.Version=$(VERSION)
PLATFORMS := linux-amd64 linux-arm64 linux-arm linux-mips linux-mipsle
PLATFORMS += freebsd-amd64 freebsd-arm64 openbsd-amd64 darwin-amd64 darwin-arm64
# Many small routers have no floating-point unit.
SOFT_FLOAT := GOARM=5 GOMIPS=softfloat
PREFIX ?= /usr/local

.PHONY: build demo test test-long test-small lint fuzz bench dist install clean

build:
	go build -ldflags '$(LDFLAGS)' -o bin/twice ./cmd/twice

# Without nft the demo still runs, and says what it leaves out.
demo: build
	-@.ci/packages demo
	bin/twice demo

# These would take CI beyond its twenty minutes, so only test-long runs them.
LONG_TESTS := ADiskIsRebooted HostWideSettingsAreRestored EveryTunnelOfTheStudy TheVLANStudy TwoQueuesInAJail
LONG_TESTS += StepThatPrintsAGigabyte AGigabyteOfOutput SixtyFourPlayers LossBesideATRexThatStalls DPDKPktgenToOwnSink
LONG_TESTS += TheTreeReaches Images$$ OverSSH$$ LatencyBetweenTwoHosts LatencyAtTheThroughput StateTableFull
LONG_TESTS += ADeviceThatAlwaysLoses ConnectionsOutlastAPause ShortSoak KilledAtRandomMoments AnInterruptedTune
LONG_TESTS += GuestsTestOnEachDriver TheLocalLabSetsHostWide ASlowSinkIsNever ALinkMayTake AGuestsOwnRing ProcessorUseAgrees GuestsAloneMeasure
LONG_TESTS += CapacityFindsTheSizeOfAGuests AFilteringBridgeWithoutRoot AClosedBoxIsTheLimit
LONG_TESTS += GuestsCanBeTheTesters AGuestHasTheUsersPorts RulesExperimentRunsUnchanged ExampleTunnel ExampleAppliance
LONG_TESTS += SeveralSourcesAndASwitch ConnectionsOnRealHosts FullDiskOnAHost CutManagementLink
LONG_TESTS += PktGenWithoutAgents PktGenThatFallsBehind TRexThatFallsBehind TRexAtItsFastest TheDevicesOwnTableAgrees
LONG := ^Test($(shell echo '$(LONG_TESTS)' | tr ' ' '|'))

# A guest boots on one core, and the ssh labs mostly wait, so those share the machine.
# The rest of test/ goes one package at a time: local labs disturb what runs beside them.
SHARING := twice/test/guest twice/test/generators twice/test/remote twice/test/conductor
test:
	@.ci/packages test
	.ci/labtest ./cmd/... ./internal/...
	.ci/labtest -p 2 -skip '$(LONG)' $(SHARING)
	.ci/labtest -p 1 -skip '$(LONG)' $(filter-out $(SHARING) twice/test/small,$(shell go list ./test/...))
	@echo "The longest tests were left out; 'make test-long' runs them."

test-long: test-small
	@.ci/packages test
	@.ci/kernels generic
	go test -p 1 -timeout 30m -run '$(LONG)' ./test/...

# What an agent is made of, as built for small routers, under QEMU's user emulation.
# lab/host itself is missing: its tests start their own binary, which the kernel can't run.
PORTABLE := base/... packet/... plan/device lab/host/agent lab/host/bundle lab/host/rpc
PORTABLE += lab/netconf/... lab/probe lab/trace lab/traffic/...
test-small:
	@.ci/packages small
	@for pair in arm:qemu-arm mips:qemu-mips mipsle:qemu-mipsel; do \
		arch=$${pair%:*} qemu=$${pair#*:}; \
		command -v $$qemu >/dev/null || { echo "The tests for $$arch are left out: they need $$qemu."; [ -z "$$CI" ] && continue; exit 1; }; \
		echo "test linux-$$arch"; \
		$(SOFT_FLOAT) GOARCH=$$arch TWICE_TEST_EMULATOR=$$qemu go test -exec $$qemu $(addprefix ./internal/,$(PORTABLE)) || exit 1; \
	done
	go test -v ./test/small

# OpenBSD stands for all other systems, and is checked only where they have files of their own.
# Much there is unused, as nothing is sent.
SYSTEMS ?= linux freebsd openbsd
OTHERS = $(addprefix ./,$(sort $(dir $(shell grep -rl '^//go:build !linux && !freebsd' internal))))
lint: bin/staticcheck
	@test -z "$$(gofmt -l cmd internal test)" || { echo 'Not formatted:'; gofmt -l cmd internal test; exit 1; }
	@for system in $(SYSTEMS); do \
		echo "lint $$system"; packages=./... checks=inherit; \
		[ $$system != openbsd ] || packages='$(OTHERS)' checks=inherit,-U1000; \
		GOOS=$$system go vet $$packages && GOOS=$$system bin/staticcheck -checks $$checks $$packages || exit 1; \
	done

bin/staticcheck: lint.mod lint.sum
	go build -modfile=lint.mod -o bin/ honnef.co/go/tools/cmd/staticcheck

FUZZTIME ?= 10s
fuzz:
	@.ci/fuzz $(FUZZTIME)

# ONLY is a pattern for the lines of .ci/bench, as in: make bench ONLY=Peers
bench:
	@.ci/packages bench
	@.ci/bench '$(ONLY)'

dist:
	rm -rf dist
	@for platform in $(PLATFORMS); do \
		echo "dist/twice-$$platform"; \
		$(SOFT_FLOAT) GOOS=$${platform%-*} GOARCH=$${platform#*-} go build -ldflags '$(LDFLAGS)' -o dist/twice-$$platform ./cmd/twice || exit 1; \
	done
	go run -ldflags '$(LDFLAGS)' ./cmd/dist dist
	@for arch in amd64 arm64; do \
		ARCH=$$arch VERSION=$(VERSION) go tool -modfile=pkg.mod nfpm package -f .ci/nfpm.yaml -p deb -t dist/ || exit 1; \
	done

install: build
	mkdir -p $(DESTDIR)$(PREFIX)/bin
	install -m 755 bin/twice $(DESTDIR)$(PREFIX)/bin/twice

clean:
	rm -rf bin dist
