// Package ethtool reads and sets a Linux port through the ethtool ioctl.
//
// It stands in for github.com/safchain/ethtool, which up to v0.7.0 hands the
// kernel addresses on a stack that may move meanwhile. About one lab in a
// thousand failed of that, and the kernel wrote to memory that Go had freed.
package ethtool
