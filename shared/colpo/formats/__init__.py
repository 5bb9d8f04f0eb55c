"""What labs send and receive: tables, JSON Lines, HL7 v2 and FHIR."""
