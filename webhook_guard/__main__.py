from webhook_guard.cli import main

if __name__ == "__main__":
    main(prog_name="webhook-guard")
