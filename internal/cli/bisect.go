package cli

import "github.com/spf13/cobra"

func bisectCommands() []*cobra.Command { return nil }
