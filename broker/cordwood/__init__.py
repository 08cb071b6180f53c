"""The Cordwood broker. Its public parts are the `cordwood` command and `cordwood.testing`."""
