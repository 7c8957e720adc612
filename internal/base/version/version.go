// Package version names this build of Twice.
package version

// Version is the release. The Makefile adds the commit through the linker.
var Version = "0.1.0"
