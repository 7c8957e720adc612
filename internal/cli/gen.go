package cli

import "github.com/spf13/cobra"

func packetCommands() []*cobra.Command { return nil }
