// The part of acptree's extension that concerns the processes which the engine starts.
